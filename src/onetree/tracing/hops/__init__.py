"""A2A on the wire: the two spans of a call between agents, and the words that they are read from."""
