"""A person's verdict on an answer, as a score on its trace in Langfuse."""

import shlex
import time
from contextlib import suppress

from onetree.analysis import sources
from onetree.analysis.deployment import environment_of
from onetree.errors import Problem, UsageProblem
from onetree.export import langfuse_api
from onetree.export.destinations import destinations
from onetree.pipeline import live_policy
from onetree.tracing import keys
from onetree.tracing.content import encodable
from onetree.tracing.policy import Policy
from onetree.tracing.policy.rules import Rules
from onetree.tracing.settings import TracingSettings
from onetree.tracing.span import Span

_NAME = "user-feedback"
_MAX_COMMENT = 3000
_WAITS = (0, 1, 3)
"""Seconds before each look for a trace. Langfuse shows one some seconds after it was sent."""


def send_feedback(settings: TracingSettings, trace_id: str, verdict: str, comment: str) -> str:
    """Score a trace as "good" or "bad", and say what was done. A failure names the command to try again."""
    comment = encodable(comment.strip())
    if len(comment) > _MAX_COMMENT:
        raise UsageProblem(f"The score was not sent. A comment can have {_MAX_COMMENT:,} characters at most.")
    masked = _masked(comment, settings)
    first = _first_stored_span(trace_id)
    score = {
        "id": f"{trace_id}-{_NAME}",  # The same id updates the score, so a change of mind leaves only one.
        "traceId": trace_id,
        "name": _NAME,
        "dataType": "BOOLEAN",
        "value": int(verdict == "good"),
        "comment": masked,  # Even an empty one is sent, or the earlier comment would stay.
        # Langfuse's views filter by environment, so a score must have that of its trace.
        "environment": environment_of(first) if first else settings.langfuse_environment or "default",
    }
    try:
        _require_langfuse(settings)
        is_there = _is_in_langfuse(settings, trace_id, first)
        if is_there is False:
            raise Problem(
                f"Langfuse at {settings.langfuse_url} has no trace {trace_id}. "
                "Check the id, and that the keys are those of its project."
            )
        langfuse_api.put_score(settings, score)
    except Problem as problem:
        again = ["onetree", "feedback", trace_id, verdict]
        if masked.startswith("-"):
            again.append("--")
        if masked:
            again.append(masked)
        kind = UsageProblem if isinstance(problem, UsageProblem) else Problem
        raise kind(f"The score was not sent. {problem} Then run: {shlex.join(again)}") from problem
    if is_there:
        said = [f"Scored trace {trace_id} as {verdict}."]
    else:
        said = [f"Sent the score {verdict}, but this Langfuse cannot tell whether it has trace {trace_id}."]
    if comment and not masked:
        said.append("The comment was left out, because ONETREE_CAPTURE_CONTENT is false.")
    return " ".join(said)


def _is_in_langfuse(settings: TracingSettings, trace_id: str, stored: Span | None) -> bool | None:
    """Langfuse takes a score for any id. A stored trace that is bound for this project will get there."""
    if stored and stored.resource.get(keys.LANGFUSE_PROJECT) in {each.id for each in destinations(settings)}:
        return True
    for seconds in _WAITS:
        time.sleep(seconds)
        is_there = langfuse_api.has_trace(settings, trace_id)
        if is_there is not False:
            return is_there
    return False


def _require_langfuse(settings: TracingSettings) -> None:
    if not settings.langfuse_public_key:
        raise UsageProblem("Set LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY.")
    if not settings.langfuse_enabled:
        raise UsageProblem("LANGFUSE_TRACING_ENABLED is false: remove it.")


def _masked(comment: str, settings: TracingSettings) -> str:
    """The comment as a span would carry it. A traced process may have more patterns than the settings."""
    policy = live_policy() or Policy(
        Rules(), settings.redact_patterns, capture_content=settings.capture_content
    )
    if not policy.capture_content:
        return ""
    return str(policy.mask_attributes({keys.INPUT: comment})[keys.INPUT])


def _first_stored_span(trace_id: str) -> Span | None:
    with suppress(Problem, OSError), sources.opened_store() as store:
        return min(sources.stored(store, trace_id).spans, key=lambda span: span.start, default=None)
    return None
