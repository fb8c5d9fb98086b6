"""Prints whether `shutdown` was quick, and what `flush` says afterwards."""

import json
import time

from own_exporter import note

import onetree

onetree.setup("app")
note("one"), note("two")
began = time.monotonic()
onetree.shutdown()
print(json.dumps([time.monotonic() - began < 2, onetree.flush()]))
