"""Runs two graphs of LangGraph."""

from langgraph.graph import START, MessagesState, StateGraph

for name in ("one", "two"):
    StateGraph(MessagesState).add_node("a", lambda _: {}).add_edge(START, "a").compile(name=name).invoke(
        {"messages": []}
    )
