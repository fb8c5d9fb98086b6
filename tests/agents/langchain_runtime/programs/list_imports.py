"""Loads the LangChain expert's file as a command does, and prints the packages that were imported."""

import sys

from onetree.agents import app_files
from onetree.agents.commands import children  # noqa: F401

app_files.load("child_agent_langchain")
print(*{name.partition(".")[0] for name in sys.modules})
