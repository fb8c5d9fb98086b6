"""For release 931c4b2: `HOME CRASH BATCH…`. It crashes "before" or "after" it stores the last batch."""

import sys
from contextlib import suppress
from pathlib import Path

from onetree import default_rules
from onetree.collect import wire
from onetree.collect.collector import Collector
from onetree.collect.held import Held
from onetree.export.store import Store
from onetree.tracing.policy import Policy

home, crash, *batches = sys.argv[1:]
now = 1000.0
policy = Policy(default_rules())
collector = Collector(
    Path(home), policy, ["backend"], wait=120, max_bytes=1e9, max_age=1e9, clock=lambda: now
)
*earlier, last = (wire.from_protobuf(Path(batch).read_bytes()) for batch in batches)
for batch in earlier:
    collector.take(batch)
    now += 10
    while collector.release():
        pass
collector.take(last)
now += 10
if crash == "before":
    Store.add = lambda *_, **__: sys.exit()
else:
    Held.end_move = lambda *_: sys.exit()
with suppress(SystemExit):
    collector.release()
