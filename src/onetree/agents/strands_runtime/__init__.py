"""Runs a Strands agent: one turn of a stored conversation, in the terminal or behind A2A."""
