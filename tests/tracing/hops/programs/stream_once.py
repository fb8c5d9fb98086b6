"""Sends one streaming message to AGENT."""

import os

import httpx

import onetree

onetree.setup("caller")
message = {"role": "user", "messageId": "m", "parts": [{"kind": "text", "text": "How many?"}]}
call = {"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": {"message": message}}
httpx.post(os.environ["AGENT"], json=call)
