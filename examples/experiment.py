"""Runs a dataset through the parent, as a Langfuse experiment: `python examples/experiment.py [DATASET]`.

DATASET names a dataset in Langfuse whose inputs are questions. Without it, the two questions below are asked.
The children must be running, and the Langfuse keys must be set.
"""

import sys
from typing import Any

from langfuse import Langfuse
from langfuse.experiment import ExperimentData, LocalExperimentItem
from opentelemetry.sdk.trace.export import SpanExporter

import onetree
from onetree.agents import app_files
from onetree.settings import load_settings

if not load_settings().langfuse_public_key:
    sys.exit("An experiment needs Langfuse. Put your keys in .env (see .env.example).")

create_agent = app_files.load("parent_agent")["create_agent"]  # Loading the file also sets up the tracing.
# The SDK's exporter is switched off. onetree sends every span, the SDK's too, and adapts it to Langfuse.
langfuse = Langfuse(span_exporter=SpanExporter(), should_export_span=lambda span: False)


async def ask(*, item: Any, **_: Any) -> str:
    question = item["input"] if isinstance(item, dict) else item.input
    return str(await create_agent().invoke_async(str(question))).strip()


items: ExperimentData
if sys.argv[1:]:
    items = langfuse.get_dataset(sys.argv[1]).items
else:
    items = [
        LocalExperimentItem(input="How do I create a custom tool in Strands?"),
        LocalExperimentItem(input="How do I trim messages in LangChain?"),
    ]
with onetree.session(user="experiment"):
    result = langfuse.run_experiment(name="onetree parent", data=items, task=ask, max_concurrency=4)
print(result.format(include_item_results=True))
