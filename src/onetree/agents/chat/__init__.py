"""The parent agent in a terminal."""
