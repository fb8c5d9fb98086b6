"""Langfuse 4 at the wire: OTLP in, observations out, with its rules for content, tokens and scores."""

import base64
import json
import re
import uuid
from datetime import UTC, datetime

from google.protobuf.message import DecodeError

from onetree.analysis.tree import Tree
from onetree.testing import from_otlp
from onetree.tracing.conventions import parsed
from tests.harness.doubles import Double
from tests.harness.waiting import eventually

PUBLIC_KEY, SECRET_KEY, PROJECT = "pk-lf-test-public", "sk-lf-test-0123456789", "project-1"
INGESTION = "/api/public/otel/v1/traces"
_TYPES = {"chat": "GENERATION", "invoke_agent": "AGENT", "execute_tool": "TOOL", "embeddings": "EMBEDDING"}
_OPENINFERENCE_TYPES = {
    "LLM": "GENERATION",
    **{kind: kind for kind in ("AGENT", "TOOL", "CHAIN", "EMBEDDING")},
}
_KNOWN_COUNTS = {
    *(f"{name}_tokens" for name in ("input", "output", "prompt", "completion", "total")),
    *("cache_read.input_tokens", "cache_read_input_tokens", "cache_creation.input_tokens", "cost"),
}
_EXPERIMENT = ("id", "name", "dataset.id", "item.id", "item.root_observation_id")


class Langfuse(Double):
    def __init__(self, port=0):
        self.spans, self.bodies = [], []
        self.scores = {}
        """By id."""
        self.datasets = {}
        """The inputs of each dataset, by its name."""
        self.fault = None
        """A function of a request. If it returns something true, it has replied in Langfuse's place."""
        self.page_size, self.version, self.over_limit = 1000, 4, False
        super().__init__(port=port)

    @property
    def env(self):
        return {
            "LANGFUSE_BASE_URL": self.url,
            "LANGFUSE_PUBLIC_KEY": PUBLIC_KEY,
            "LANGFUSE_SECRET_KEY": SECRET_KEY,
        }

    def answer(self, request):
        if self.fault and self.fault(request):
            return
        route = request.route.removeprefix("/langfuse")
        pair = base64.b64encode(f"{PUBLIC_KEY}:{SECRET_KEY}".encode()).decode()
        if request.headers.get("authorization") != f"Basic {pair}":
            request.reply(
                401, {"message": "Invalid credentials. Confirm that you've configured the correct host."}
            )
        elif self.over_limit and request.command == "POST":
            message = "Ingestion suspended: Usage threshold exceeded. Please upgrade your plan."
            request.reply(403, {"message": message, "error": "ForbiddenError"})
        elif route == "/api/public/scores":
            self._score(request)
        elif route == INGESTION:
            self._ingest(request)
        elif (request.command, route) == ("DELETE", "/api/public/traces"):
            self.spans = [span for span in self.spans if span.trace_id not in request.json["traceIds"]]
            request.reply(200, {"message": "Traces deleted successfully"})
        elif route == "/api/public/projects":
            project = {
                "id": PROJECT,
                "name": "Test",
                "organization": {"id": "org", "name": "Org"},
                "metadata": {},
            }
            request.reply(200, {"data": [project]})
        elif route == "/api/public/v2/observations" and self.version >= 4:
            self._page(request)
        elif (name := route.removeprefix("/api/public/v2/datasets/")) in self.datasets:
            request.reply(200, _record(f"{name}-id", name=name, projectId=PROJECT))
        elif route == "/api/public/dataset-items":
            self._items(request, request.query["datasetName"])
        else:
            request.reply(404, {"message": "Not found"})

    def trace(self, trace_id, count=None):
        """A trace's spans, once `count` have arrived or else once it is whole."""

        def arrived():
            spans = [span for span in self.spans if span.trace_id == trace_id]
            tree = Tree(spans)
            return (len(spans) >= count if count else tree.roots and not tree.orphans) and spans

        return eventually(arrived, f"trace {trace_id} in Langfuse")

    def observations(self, trace_id):
        return [observation(span) for span in self.spans if span.trace_id == trace_id]

    def experiment_tokens(self, trace_id):
        """What an experiment's cost is made of: the usage of the spans that have all its attributes."""
        rows = (
            observation(span)
            for span in self.spans
            if span.trace_id == trace_id
            and all(f"langfuse.experiment.{key}" in span.attributes for key in _EXPERIMENT)
        )
        return sum(row["totalUsage"] for row in rows if row["environment"] == "sdk-experiment")

    def _items(self, request, name):
        shared = {"status": "ACTIVE", "datasetId": f"{name}-id", "datasetName": name, "mediaReferences": []}
        items = [
            _record(f"item-{number}", input=given, expectedOutput=None, **shared)
            for number, given in enumerate(self.datasets[name])
        ]
        meta = {"page": 1, "limit": 50, "totalItems": len(items), "totalPages": 1}
        request.reply(200, {"data": items, "meta": meta})

    def _ingest(self, request):
        if len(request.body) > 5_000_000:
            return request.reply(413, {"message": "Payload too large"})
        try:
            spans = from_otlp(request.body)
        except DecodeError:
            return request.reply(400, {"message": "Failed to parse OTel Protobuf Trace"})
        if request.headers.get("content-type") != "application/x-protobuf" or not all(s.id for s in spans):
            return request.reply(400, {"message": "Invalid request"})
        self.bodies.append(request.body)
        self.spans += spans
        request.reply(200, {})

    def download(self, trace_id):
        """What the download button gives. From 350 observations up it has neither content nor metadata."""
        rows = self.observations(trace_id)
        left_out = ("input", "output", "metadata") if len(rows) >= 350 else ()
        return {"observations": [{k: v for k, v in row.items() if k not in left_out} for row in rows]}

    def _score(self, request):
        """One object, not a list. A known id updates the fields that are given."""
        score = request.json
        is_valid = isinstance(score, dict) and {"name", "value"} <= score.keys()
        if not is_valid or (score.get("dataType") == "BOOLEAN" and repr(score["value"]) not in ("0", "1")):
            return request.reply(400, {"message": "Invalid request data"})
        score_id = score.get("id") or uuid.uuid4().hex
        self.scores[score_id] = {"environment": "default", **self.scores.get(score_id, {}), **score}
        request.reply(200, {"id": score_id})

    def _page(self, request):
        wanted = {key: request.query[key] for key in ("userId", "sessionId") if key in request.query}
        spans = [span for span in self.spans if request.query.get("traceId") in (None, span.trace_id)]
        rows = [row for row in map(observation, spans) if wanted.items() <= row.items()][::-1]
        start = int(base64.b64decode(request.query.get("cursor", "")) or 0)
        end = start + min(int(request.query.get("limit", 50)), self.page_size)
        meta = {"cursor": base64.b64encode(str(end).encode()).decode()} if end <= len(rows) else {}
        request.reply(200, {"data": rows[start:end], "meta": meta})


def _record(record_id, **fields):
    return {"id": record_id, "metadata": None, "createdAt": _iso(0), "updatedAt": _iso(0), **fields}


def observation(span):
    """The row that Langfuse makes of a span. Nothing is inherited from a parent."""
    given = span.attributes

    def first(*keys):
        return next((given[key] for key in keys if key in given), None)

    operation, model = (
        given.get("gen_ai.operation.name"),
        first("langfuse.observation.model.name", "gen_ai.response.model", "gen_ai.request.model"),
    )
    fallback = "TOOL" if "gen_ai.tool.name" in given else "GENERATION" if model else "SPAN"
    kind = (
        given.get("langfuse.observation.type", "").upper()
        or _OPENINFERENCE_TYPES.get(given.get("openinference.span.kind"))
        or _TYPES.get(operation, fallback)
    )
    content_keys, content = _content(given, span.events)
    if "gen_ai.tool.definitions" in given and content["input"] is not None:
        # The server does this to an input from any source, even to its own attribute.
        wrapped = {"prompt": parsed(content["input"]), "tools": parsed(given["gen_ai.tool.definitions"])}
        content["input"] = json.dumps(wrapped, ensure_ascii=False)
    usage = {} if operation == "invoke_agent" else _usage(given)
    if kind == "GENERATION" and model not in (None, "offline") and not usage:
        usage = _estimate(content)
    started = given.get("langfuse.observation.completion_start_time")
    own = "langfuse.observation.metadata."
    metadata = {
        key.replace(own, "") if key.startswith(own) else f"attributes.{key}": v for key, v in given.items()
    }
    return {
        "id": span.id,
        "traceId": span.trace_id,
        "projectId": PROJECT,
        "parentObservationId": span.parent_id,
        "isRootObservation": span.parent_id is None or given.get("langfuse.internal.is_app_root") is True,
        "startTime": _iso(span.start),
        "endTime": _iso(span.end),
        "latency": round(span.seconds, 3),
        "timeToFirstToken": started and datetime.fromisoformat(started).timestamp() - span.start / 1e9,
        "type": kind,
        "name": first("gen_ai.tool.name", "logfire.msg") or span.name,
        "level": given.get("langfuse.observation.level", "DEFAULT" if span.error is None else "ERROR"),
        "statusMessage": given.get("langfuse.observation.status_message", span.error or ""),
        "environment": given.get("langfuse.environment")
        or span.resource.get("deployment.environment.name", "default"),
        "release": span.resource.get("langfuse.release", ""),
        "traceName": given.get("langfuse.trace.name", ""),
        "sessionId": first("langfuse.session.id", "session.id", "gen_ai.conversation.id") or "",
        "userId": first("langfuse.user.id", "user.id") or "",
        "tags": first("langfuse.trace.tags", "langfuse.tags") or [],
        **content,
        "toolCallNames": _called_tools(content["output"]),
        "metadata": {
            "scope.name": span.scope,
            **{f"resourceAttributes.{key}": value for key, value in span.resource.items()},
            **{
                key: value
                for key, value in metadata.items()
                if key.removeprefix("attributes.") not in content_keys
            },
        },
        "model": model or "",
        "usageDetails": usage,
        "inputUsage": sum(count for key, count in usage.items() if key.startswith("input")),
        "outputUsage": usage.get("output", 0),
        "totalUsage": usage.get("total", 0),
    }


def _content(given, events):
    """The first source with either half supplies both."""
    messages = "gen_ai.input.messages", "gen_ai.output.messages"
    details = (e.attributes for e in events if e.name == "gen_ai.client.inference.operation.details")
    said = {
        half: found
        for half, names in (
            ("input", r"gen_ai\.(system|user|assistant|tool)\.message"),
            ("output", "gen_ai.choice"),
        )
        if (found := [event.attributes for event in events if re.fullmatch(names, event.name)])
    }
    for holder, keys in (
        (given, ("langfuse.observation.input", "langfuse.observation.output")),
        *((attributes, messages) for attributes in details),
        (said, ("input", "output")),
        (given, ("input.value", "output.value")),
        (given, messages),
        (given, ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result")),
    ):
        if any(key in holder for key in keys):
            halves = (holder.get(key) for key in keys)
            texts = (half if half is None or isinstance(half, str) else json.dumps(half) for half in halves)
            return keys if holder is given else (), dict(zip(("input", "output"), texts, strict=True))
    return (), {"input": None, "output": None}


def _called_tools(output):
    """Only OpenAI's chat shape fills this column."""
    message = parsed(output)
    calls = message.get("tool_calls", ()) if isinstance(message, dict) else ()
    return [call["function"]["name"] for call in calls]


def _estimate(content):
    """Langfuse counts the tokens of the content for a model that it knows, even if the call failed."""
    usage = {half: len(text) // 4 for half, text in content.items() if text}
    return {**usage, "total": sum(usage.values())} if usage else {}


def _usage(given):
    if details := parsed(given.get("langfuse.observation.usage_details")):
        return {"total": sum(details.values()), **details}
    used = {
        key.removeprefix("gen_ai.usage."): v for key, v in given.items() if key.startswith("gen_ai.usage.")
    }
    if not used:
        return {}
    cached = {
        "input_cached_tokens": used.get("cache_read.input_tokens", 0),
        "input_cache_creation": used.get("cache_creation.input_tokens", 0),
    }
    usage = {
        "input": used.get("input_tokens", 0) - sum(cached.values()),
        "output": used.get("output_tokens", 0),
        **{key: count for key, count in cached.items() if count},
    }
    # It takes any count that it does not know for one more kind of usage.
    usage |= {key: count for key, count in used.items() if key not in _KNOWN_COUNTS}
    return {**usage, "total": used.get("total_tokens", sum(usage.values()))}


def _iso(nanoseconds):
    return (
        datetime.fromtimestamp(nanoseconds / 1e9, UTC)
        .isoformat(timespec="milliseconds")
        .replace("+00:00", "Z")
    )
