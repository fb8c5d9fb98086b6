"""Living in somebody else's process: every patch to another library, and forks, pools and generators.

There is one file for each library. A file here only provides a hook. It takes what to do there as an
argument, and imports nothing of the tracing above it.
"""
