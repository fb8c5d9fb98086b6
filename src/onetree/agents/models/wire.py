"""Reads how a stream of OpenAI or Anthropic ends, from its bytes.

The SDKs swallow the end mark, and Strands reports an unknown or missing reason as a normal end.
"""

import re
from collections.abc import AsyncIterator
from typing import Any

import httpx2

from onetree.agents.models.endings import Ending, current_ending

# Inside a JSON string, quotes and line ends are escaped, so the model's own words cannot match these.
_FINISH_REASON = re.compile(rb'"finish_reason"\s*:\s*"([\w .:-]{1,60})"')
_STOP_REASON = re.compile(rb'"stop_reason"\s*:\s*"([\w .:-]{1,60})"')
_INCOMPLETE = re.compile(rb'"(?:type"\s*:\s*"response\.|status"\s*:\s*")(incomplete|cancelled)"')
_WHY_INCOMPLETE = re.compile(rb'"incomplete_details"\s*:\s*\{\s*"reason"\s*:\s*"(\w{1,60})"')
_REFUSAL = re.compile(rb'"(refusal)"\s*:\s*"[^"]')
# The first of these that a stream has gives its reason. vLLM also sends `stop_reason`, as the stop word.
_REASONS = (_REFUSAL, _WHY_INCOMPLETE, _FINISH_REASON, _STOP_REASON, _INCOMPLETE)
_END_MARK = re.compile(rb'\ndata: ?\[DONE\]|"type"\s*:\s*"(?:response\.completed|message_stop)"')
_ERROR_CODE = re.compile(rb'"code"\s*:\s*"(\w{1,60})"')
_LONGEST_MATCH = 100


def http_options() -> dict[str, Any]:
    """For an SDK's HTTP client. Once it is connected, `with_retries` limits the wait."""
    return {"event_hooks": {"response": [_watch]}, "timeout": httpx2.Timeout(None, connect=10)}


async def _watch(response: httpx2.Response) -> None:
    ending = current_ending.get()
    if response.is_success and ending:
        encoded = httpx2.Response(
            200, headers=response.headers, stream=response.stream, request=response.request
        )
        response.stream = _Watched(encoded, ending)
        response.headers.pop("content-encoding", None)


class _Watched(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, ending: Ending) -> None:
        self._response = response
        self._ending = ending

    async def __aiter__(self) -> AsyncIterator[bytes]:
        ending = self._ending
        recent = b""
        reasons = dict.fromkeys(_REASONS, "")
        async for data in self._response.aiter_bytes():
            recent = recent[-_LONGEST_MATCH:] + data
            for pattern in _REASONS:
                for found in pattern.findall(recent):
                    # A proxy may add a normal end of its own, before or after the model's.
                    if not Ending(reasons[pattern], has_end_mark=True).fault:
                        reasons[pattern] = found.decode()
            ending.reason = next(filter(None, reasons.values()), None)
            ending.has_end_mark = ending.has_end_mark or bool(_END_MARK.search(recent))
            for found in _ERROR_CODE.findall(recent):
                ending.error_code = found.decode()
            yield data

    async def aclose(self) -> None:
        await self._response.aclose()
