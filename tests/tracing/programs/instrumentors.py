"""Makes one model call under each vendor's instrumentor, in a session that is named after the two."""

from importlib import import_module

import anthropic
import boto3
import openai
from langchain_openai import ChatOpenAI
from opentelemetry import trace

import onetree

# OpenInference writes two attributes for each message, which is more than the SDK keeps by default.
QUESTION = [{"role": "user", "content": "Hello"}] * 100


def ask_openai():
    options = {"stream": True, "stream_options": {"include_usage": True}}
    list(openai.OpenAI().chat.completions.create(model="gpt-5", messages=QUESTION, **options))


def ask_responses():
    list(openai.OpenAI().responses.create(model="gpt-5", input=QUESTION, stream=True))


def ask_anthropic():
    messages = anthropic.Anthropic().messages
    list(messages.create(model="claude-sonnet-4-6", messages=QUESTION, max_tokens=99, stream=True))


def ask_bedrock():
    client = boto3.client("bedrock-runtime", region_name="us-east-1")
    messages = [{"role": "user", "content": [{"text": "Hello"}]}]
    list(client.converse_stream(modelId="us.anthropic.claude-sonnet-4-6", messages=messages)["stream"])


def ask_langchain():
    list(ChatOpenAI(model="gpt-5", stream_usage=True).stream(QUESTION))


def ask(session, call):
    with onetree.session(session), trace.get_tracer("lab").start_as_current_span("invoke_agent lab"):
        call()


VENDORS = {
    "opentelemetry": "opentelemetry.instrumentation.genai",
    "openinference": "openinference.instrumentation",
    "openllmetry": "opentelemetry.instrumentation",
}
LIBRARIES = {
    "OpenAI": {"openai": ask_openai, "responses": ask_responses},
    "Anthropic": {"anthropic": ask_anthropic},
    "Bedrock": {"bedrock": ask_bedrock},
}


def instrumented(vendor, library):
    module = import_module(f"{VENDORS[vendor]}.{library.lower()}")
    instrumentor = getattr(module, f"{library}Instrumentor")()
    instrumentor.instrument(skip_dep_check=True)
    return instrumentor


onetree.setup("lab", store=True)

both = [instrumented("openinference", "OpenAI"), instrumented("openinference", "LangChain")]
ask("side-by-side openai", ask_langchain)
with onetree.session("without-a-parent openai"):
    ask_langchain()
for instrumentor in both:
    instrumentor.uninstrument()

# OpenLLMetry comes last, as some of its patches stay.
for vendor in VENDORS:
    for library, calls in LIBRARIES.items():
        instrumentor = instrumented(vendor, library)
        for api, call in calls.items():
            ask(f"{vendor} {api}", call)
        instrumentor.uninstrument()
