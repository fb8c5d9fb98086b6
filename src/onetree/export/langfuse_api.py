"""Calls Langfuse's public API. Its SDK is not used, because the traced program may need another version."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from requests import Response
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from onetree.errors import Problem, UsageProblem
from onetree.export.http import Client, root_cause
from onetree.tracing.settings import TracingSettings

OVER_LIMIT = "the organisation is over its plan's usage limit. Change the plan, or wait for the next period."

_FIELDS = "core,basic,time,io,metadata,model,usage,trace_context"
_ROOTS_ONLY = "filter=isRootObservation%3Bboolean%3B%3B%3D%3Btrue"
_MAX_PAGES = 200
_DELETED_AT_ONCE = 500
_PASSING_TROUBLE = (408, 429, 500, 502, 503, 504)


class _NotFound(Problem):
    """The server has no such route."""


def project_url(settings: TracingSettings) -> str:
    """The address of the keys' project. A trace is at `/traces/ID` below it."""
    match _call(settings, "projects"):
        case {"data": [{"id": str(project)}, *_]}:
            return f"{settings.langfuse_url}/project/{project}"
    raise Problem(f"{settings.langfuse_url} named no project. Check LANGFUSE_BASE_URL.")


def session_url(project: str, session_id: str) -> str:
    """A session's page with only the roots, where it reads as the conversation."""
    return f"{project}/sessions/{quote(session_id, safe='')}?{_ROOTS_ONLY}"


def observations(settings: TracingSettings, trace_id: str) -> list[dict[str, Any]]:
    """A trace's rows as they are now. The client waits as long as a `Retry-After` asks, three times."""
    return _all_pages(settings, {"traceId": trace_id, "fields": _FIELDS})


def has_trace(settings: TracingSettings, trace_id: str) -> bool | None:
    """Whether a span of the trace has arrived. None if the server cannot tell, as Langfuse 3."""
    try:
        reply = _call(settings, "v2/observations", {"traceId": trace_id, "fields": "core", "limit": "1"})
    except _NotFound:
        return None
    match reply:
        case {"data": list(page), "meta": dict(meta)}:
            return bool(page or meta.get("cursor"))
    return None


def trace_ids(settings: TracingSettings, wanted: dict[str, str]) -> set[str]:
    """The traces that have a span with that `userId` or `sessionId`."""
    rows = _all_pages(settings, wanted | {"fields": "core,basic"})
    # These traces may be deleted, so a server that ignored the filter must not be believed.
    return {row["traceId"] for row in rows if wanted.items() <= row.items()}


def values_in_trace(settings: TracingSettings, trace_id: str, field: str) -> set[str]:
    """Every `userId`, or every `sessionId`, that the spans of a trace have."""
    rows = _all_pages(settings, {"traceId": trace_id, "fields": "core,basic"})
    return {row[field] for row in rows if row.get(field)}


def delete_traces(settings: TracingSettings, ids: Sequence[str]) -> None:
    """Langfuse queues the deletion, and takes some seconds over it."""
    for start in range(0, len(ids), _DELETED_AT_ONCE):
        body = {"traceIds": ids[start : start + _DELETED_AT_ONCE]}
        _call(settings, "traces", body=body, method="DELETE", timeout=30, retries=3)


def _all_pages(settings: TracingSettings, wanted: dict[str, str]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    query = wanted | {"limit": "1000"}
    for _ in range(_MAX_PAGES):
        match _page(settings, query):
            case {"data": list(page), "meta": dict(meta)}:
                rows += page
            case _:
                raise Problem(f"{settings.langfuse_url} sent no observations. Check LANGFUSE_BASE_URL.")
        if not meta.get("cursor"):  # Only this marks the end. A page in the middle may be empty.
            return rows
        query["cursor"] = meta["cursor"]
    raise Problem(f"Langfuse has more than {_MAX_PAGES} pages of those observations, which is the limit.")


def put_score(settings: TracingSettings, score: dict[str, Any]) -> None:
    """Create a score, or update the one with its id."""
    match _call(settings, "scores", body=score, method="POST"):
        case {"id": str()}:
            return
    raise Problem(f"{settings.langfuse_url} did not confirm the score. Check LANGFUSE_BASE_URL.")


def is_over_limit(response: Response) -> bool:
    """Langfuse Cloud says "Ingestion suspended: Usage threshold exceeded", with the status of a wrong key."""
    return response.status_code == 403 and b"usage" in response.content.lower()


def _page(settings: TracingSettings, query: dict[str, str]) -> Any:
    try:
        return _call(settings, "v2/observations", query, timeout=30, retries=3)
    except _NotFound:
        project_url(settings)  # This fails in its own words if the address is no Langfuse at all.
        raise Problem(
            f"Langfuse at {settings.langfuse_url} has no v2 observations API, which needs Langfuse 4. "
            "Download the trace on its page, and name the file."
        ) from None


def _call(
    settings: TracingSettings,
    path: str,
    query: dict[str, str] | None = None,
    *,
    body: dict[str, Any] | None = None,
    method: str = "GET",
    timeout: float = 5,
    retries: int = 0,
) -> Any:
    """The JSON of a reply, or None if it has none. A failure comes out as a one-line problem."""
    url = settings.langfuse_url
    keys = settings.langfuse_public_key or "", settings.langfuse_secret_key or ""
    retry = Retry(
        retries,
        connect=0,
        read=0,
        status_forcelist=_PASSING_TROUBLE,
        backoff_factor=0.5,
        raise_on_status=False,
    )
    try:
        with Client(url) as http:
            http.mount(url, HTTPAdapter(max_retries=retry))
            address = f"{url}/api/public/{path}"
            response = http.request(method, address, params=query, json=body, auth=keys, timeout=timeout)
    except OSError as error:
        raise Problem(
            f"Cannot reach Langfuse at {url} ({root_cause(error)}). Start it, or check LANGFUSE_BASE_URL."
        ) from error
    _check(url, response)
    try:
        return response.json()
    except ValueError:
        return None


def _check(url: str, response: Response) -> None:
    if is_over_limit(response):
        raise Problem(f"Langfuse at {url} refused the request: {OVER_LIMIT}")
    status = response.status_code
    if status in (401, 403):
        raise UsageProblem(
            f"Langfuse at {url} refused the keys. Check LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY, "
            "and that LANGFUSE_BASE_URL names their region."
        )
    if status == 429:
        raise Problem(f"Langfuse at {url} is limiting the rate of requests. Try again in a minute.")
    if status >= 500:
        raise Problem(f"Langfuse at {url} is in trouble (HTTP {status}). Try again later.")
    if status != 200:
        kind = _NotFound if status == 404 else Problem
        raise kind(f"{url} did not answer like Langfuse (HTTP {status}). Check LANGFUSE_BASE_URL.")
