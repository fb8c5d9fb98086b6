"""The live side: what happens in a traced process, from the start of a span until it is handed to the export.

Read `quiet` first, which never creates noise. `sessions` and `propagation` carry a question from agent to
agent, and `processor` applies the `policy` to each span that ends. `hops` makes the two spans of an A2A call.
"""
