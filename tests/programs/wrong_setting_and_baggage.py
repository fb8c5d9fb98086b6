"""Meets a wrong setting, unknown baggage, and a span that cannot be masked."""

import os

from opentelemetry import baggage, propagate, trace

import onetree
from onetree.errors import UsageProblem

try:
    onetree.setup("app")
except UsageProblem as problem:
    print(problem)
del os.environ["ONETREE_STORE_MAX_MB"], os.environ["_ONETREE_RAISE_FAULTS"]
onetree.setup("app", baggage_keys=["tenant"])
given = f"tenant=a,other=b,user.id=ada,onetree.tags={'t' * 201}"
print(*sorted(baggage.get_all(propagate.extract({"baggage": given}))))
trace.get_tracer("app").start_span("masked").end()
onetree.pipeline.live_policy().mask = lambda span: 1 / 0
trace.get_tracer("app").start_span("not masked").end()
