"""Calls Langfuse's public API. Its SDK is not used, because the traced program may need another version."""

from typing import Any

from requests.adapters import HTTPAdapter
from urllib3 import Retry

from onetree.errors import Problem, UsageProblem
from onetree.export.http import Client, root_cause
from onetree.tracing.settings import TracingSettings

_FIELDS = "core,basic,time,io,metadata,model,usage,trace_context"
_MAX_PAGES = 200
_PASSING_TROUBLE = (408, 429, 500, 502, 503, 504)


def project_url(settings: TracingSettings) -> str:
    """The address of the keys' project. A trace is at `/traces/ID` below it."""
    match _get(settings, "projects"):
        case {"data": [{"id": str(project)}, *_]}:
            return f"{settings.langfuse_url}/project/{project}"
    raise Problem(f"{settings.langfuse_url} named no project. Check LANGFUSE_BASE_URL.")


def observations(settings: TracingSettings, trace_id: str) -> list[dict[str, Any]]:
    """A trace's rows as they are now. The client waits as long as a `Retry-After` asks, three times."""
    rows: list[dict[str, Any]] = []
    query = {"traceId": trace_id, "fields": _FIELDS, "limit": "1000"}
    for _ in range(_MAX_PAGES):
        match _get(settings, "v2/observations", query, timeout=30, retries=3):
            case {"data": list(page), "meta": dict(meta)}:
                rows += page
            case _:
                raise Problem(f"{settings.langfuse_url} sent no observations. Check LANGFUSE_BASE_URL.")
        if not meta.get("cursor"):  # Only this marks the end. A page in the middle may be empty.
            return rows
        query["cursor"] = meta["cursor"]
    raise Problem(f"Trace {trace_id} has more than {_MAX_PAGES} pages of observations, which is the limit.")


def _get(
    settings: TracingSettings,
    path: str,
    query: dict[str, str] | None = None,
    *,
    timeout: float = 5,
    retries: int = 0,
) -> Any:
    """The JSON of a reply, or None if it has none. A failure comes out as a one-line problem."""
    url, keys = (
        settings.langfuse_url,
        (settings.langfuse_public_key or "", settings.langfuse_secret_key or ""),
    )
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
            response = http.get(f"{url}/api/public/{path}", params=query, auth=keys, timeout=timeout)
    except OSError as error:
        raise Problem(
            f"Cannot reach Langfuse at {url} ({root_cause(error)}). Start it, or check LANGFUSE_BASE_URL."
        ) from error
    if (status := response.status_code) in (401, 403):
        raise UsageProblem(
            f"Langfuse at {url} refused the keys. Check LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY, "
            "and that LANGFUSE_BASE_URL names their region."
        )
    if status == 429:
        raise Problem(f"Langfuse at {url} is limiting the rate of reads. Try again in a minute.")
    if status != 200:
        raise Problem(f"{url} did not answer like Langfuse (HTTP {status}). Check LANGFUSE_BASE_URL.")
    try:
        return response.json()
    except ValueError:
        return None
