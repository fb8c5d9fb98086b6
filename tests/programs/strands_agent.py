"""Asks a Strands agent once."""

import strands
import strands.models.openai

import onetree

onetree.setup("app")
with onetree.session("s"):
    strands.Agent(name="a", model=strands.models.openai.OpenAIModel(model_id="test-model"))("Hello")
