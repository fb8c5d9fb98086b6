"""Reads how a stream of OpenAI or Anthropic ends, from its bytes.

The SDKs swallow the end mark, and Strands reports an unknown or missing reason as a normal end.
"""

import re
from collections.abc import AsyncIterator
from typing import Any

import httpx2

from onetree.agents.models.endings import Ending, current_ending

# Inside a JSON string, quotes and line ends are escaped, so the model's own words cannot match these.
_REASON = re.compile(rb'"(?:finish_reason|stop_reason)": ?"([\w.-]{1,60})"')
_INCOMPLETE = re.compile(rb'"type": ?"response\.incomplete"')
_WHY_INCOMPLETE = re.compile(rb'"incomplete_details": ?\{ ?"reason": ?"(\w{1,60})"')
_REFUSAL = re.compile(rb'"refusal": ?"[^"]')
_END_MARK = re.compile(rb'\ndata: ?\[DONE\]|"type": ?"(?:response\.completed|message_stop)"')
_LONGEST_MATCH = 100


def http_options() -> dict[str, Any]:
    """For an SDK's HTTP client. Once it is connected, `patiently` limits the wait."""
    return {"event_hooks": {"response": [_watch]}, "timeout": httpx2.Timeout(None, connect=10)}


async def _watch(response: httpx2.Response) -> None:
    if response.is_success and (ending := current_ending.get()):
        encoded = httpx2.Response(
            200, headers=response.headers, stream=response.stream, request=response.request
        )
        response.stream = _Watched(encoded, ending)
        response.headers.pop("content-encoding", None)


class _Watched(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, ending: Ending) -> None:
        self._response, self._ending = response, ending

    async def __aiter__(self) -> AsyncIterator[bytes]:
        ending, recent = self._ending, b""
        reason = why_incomplete = b""
        incomplete = refused = False
        async for data in self._response.aiter_bytes():
            recent = recent[-_LONGEST_MATCH:] + data
            # vLLM sends both fields. Its `stop_reason` comes second, and is the stop word.
            reason = reason or _first(_REASON, recent)
            why_incomplete = why_incomplete or _first(_WHY_INCOMPLETE, recent)
            incomplete = incomplete or bool(_INCOMPLETE.search(recent))
            refused = refused or bool(_REFUSAL.search(recent))
            ending.has_end_mark = ending.has_end_mark or bool(_END_MARK.search(recent))
            if refused:
                ending.reason = "refusal"
            else:
                ending.reason = (why_incomplete or reason).decode() or ("incomplete" if incomplete else None)
            yield data

    async def aclose(self) -> None:
        await self._response.aclose()


def _first(pattern: re.Pattern[bytes], data: bytes) -> bytes:
    return found[1] if (found := pattern.search(data)) else b""
