"""Sets tracing up, shuts it down, and sets it up with other arguments."""

import os

import httpx
from own_exporter import Printing, note, provider_with

import onetree

provider_with(Printing())
peer = os.environ["PEER"]
for service, peers in (("first", [peer]), ("second", [])):
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = os.environ[service]
    rules = onetree.Rules(onetree.drop("noise", name=f"noise for {service}"), *onetree.default_rules())
    onetree.setup(service, peers=peers, rules=rules)
    onetree.setup("ignored")
    with onetree.session("chat"):
        note("noise for first"), note("noise for second")
        httpx.post(peer, json={"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": "1"}})
    onetree.shutdown()
    onetree.shutdown()
