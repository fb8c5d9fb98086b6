"""Prints what `flush` says after each span, and is then killed."""

import os

from own_exporter import note

import onetree

print(onetree.flush())
onetree.setup("app")
for name, timeout in (("taken", 30), ("rejected", 30), ("taken", 30), ("delayed", 0.2), ("taken", 30)):
    note(name)
    print(onetree.flush(timeout=timeout), flush=True)
os.kill(os.getpid(), 9)
