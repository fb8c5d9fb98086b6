"""A LangGraph graph, served by a2a-sdk: `python langgraph_child.py 9203`."""

import os
import sys
from collections.abc import AsyncIterator

import uvicorn
from langchain_core.messages import AIMessageChunk, HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor  # tracing

import onetree
from a2a_app import a2a_app
from glossary import search_docs

onetree.setup("langgraph-expert")  # tracing
os.environ.setdefault("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")  # tracing
# Its check asks for the package `langchain`, which LangGraph does not need.
LangChainInstrumentor().instrument(skip_dep_check=True)  # tracing

model = ChatOpenAI(model=os.environ["OPENAI_MODEL"], stream_usage=True).bind_tools([search_docs])


async def think(state: MessagesState) -> MessagesState:
    instruction = SystemMessage("Search the docs, then answer.")
    return {"messages": [await model.ainvoke([instruction, *state["messages"]])]}


builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([search_docs]))
builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
graph = builder.compile(name="langgraph-expert")


async def answer(question: str) -> AsyncIterator[str]:
    async for message, _ in graph.astream({"messages": [HumanMessage(question)]}, stream_mode="messages"):
        if isinstance(message, AIMessageChunk) and message.text:
            yield message.text


port = int(sys.argv[1])
app = a2a_app("langgraph-expert", port, answer)
onetree.instrument_app(app)  # tracing
uvicorn.run(app, port=port)
