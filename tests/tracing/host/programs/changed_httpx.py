"""Calls AGENT twice through an httpx whose source was changed. The arguments are pairs of old and new text."""

import asyncio
import os
import sys
from pathlib import Path

import httpx

import onetree

module = sys.modules["httpx._client"]
source = Path(module.__file__).read_text()
for old, new in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    assert old in source
    source = source.replace(old, new)
exec(source, vars(module))
httpx.AsyncClient = module.AsyncClient

onetree.setup("app")
call = {"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": "1"}}
for _ in range(2):
    print(asyncio.run(httpx.AsyncClient().post(os.environ["AGENT"], json=call)).status_code)
