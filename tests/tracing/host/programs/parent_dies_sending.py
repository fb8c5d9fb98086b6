"""Is killed in the middle of a request, just after it has forked."""

import os
import time
from pathlib import Path

from storing_app import note

import onetree

note("parent")
onetree.flush(0)
while not Path("sending").exists():
    time.sleep(0.01)
if os.fork():
    os.kill(os.getpid(), 9)
note("fork")
print("delivered:", onetree.flush(20), flush=True)
