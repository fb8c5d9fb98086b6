"""The server side of a hop: the request's span, renamed and annotated. ASGI, WSGI and gRPC all use this."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import NonRecordingSpan, SpanKind

from onetree.tracing import callers, keys, sessions
from onetree.tracing.a2a_wire import methods, routes
from onetree.tracing.a2a_wire.bodies import ResponseBody
from onetree.tracing.a2a_wire.methods import Call, json_rpc_call
from onetree.tracing.a2a_wire.reply import Reply
from onetree.tracing.a2a_wire.responses import MAX_BODY, json_object, json_rpc_request
from onetree.tracing.a2a_wire.shapes import Malformed, read_result
from onetree.tracing.hops import tasks
from onetree.tracing.hops.hop import Hop, watching
from onetree.tracing.live_node import reparent, withdraw
from onetree.tracing.processor import pass_on_early

tracer = trace.get_tracer("onetree")
_BASES = routes.KnownBases()
_LONGEST_INDENT = 64


class ServedHop(Hop):
    """Make it inside the request's span, which may have begun before anyone knew that it is A2A."""

    kind = SpanKind.SERVER
    tasks = tasks.SERVED

    def __init__(self, session: sessions.RequestSession) -> None:
        span = trace.get_current_span()
        caller = context.get_current()
        if span.is_recording():
            parent = getattr(span, "parent", None) or trace.INVALID_SPAN_CONTEXT
            caller = trace.set_span_in_context(NonRecordingSpan(parent))
        super().__init__(tracer, caller)
        self.span = span
        self._session = session

    @property
    def may_join(self) -> bool:
        """Anyone can send a request, and break it off. Only an answer shows that the caller was let in.

        A caller whose `traceparent` names the task's trace needs no answer, as it knows more than the id.
        """
        if self._names_trace_of_task():
            return not self.is_refused
        if self.method in methods.WITH_REPLY:
            return self.reply.has_begun
        return self.has_whole_response and self.status < 300 and not self.failure

    def on_request(self, call: Call) -> None:
        super().on_request(call)
        self.span.update_name(call.method)
        self._look_past_proxy()
        sessions.adopt(self.context_id, self._session)
        if call.method not in methods.SENDING:
            self._take_session_of_task()
        if call.method == methods.POLL:
            # A poll of an unknown task stays in its caller's trace, but does not start one.
            has_caller = callers.is_traced(trace.get_current_span(self._caller).get_span_context())
            if self.task or not has_caller:
                self.is_deferred = withdraw(self.span, with_all_inside=True)
        elif self.follows_from_outside and not self.span.is_recording():
            self.is_deferred = True

    def on_push(self, body: bytes | bytearray) -> None:
        """A request that is no call may be a webhook's, about a task that this process has sent."""
        if not tasks.SENT or not (b'"status' in body or b'"artifact' in body):
            return
        pushed = Reply(limit=0)
        with suppress(Malformed):
            pushed.add(read_result(json_object(body)))
        self.task = tasks.SENT.get(pushed.task_id or "")
        if self.task:
            self.task_id = pushed.task_id
            self.context_id = pushed.context_id
            self.is_deferred = not self.span.is_recording()
            self._take_session_of_task()

    def on_task(self, task_id: str) -> None:
        sessions.adopt(self.context_id, self._session)
        if self.span.is_recording():
            super().on_task(task_id)

    def finish(self, *, left_early: bool = False, peer: str = "") -> None:
        """If the caller named no session, the span gets the `contextId`."""
        if self.task and self.follows_from_outside and self.may_join and not self.is_deferred:
            self.is_deferred = withdraw(self.span, with_all_inside=False)
            if not self.is_deferred:  # Spans hang from this one, so it must stay where it is.
                self.span.add_link(self.task.span)
        super().finish(left_early=left_early)
        sessions.adopt(self.context_id, self._session)
        session_id = sessions.current().get(keys.SESSION)
        if session_id and self.span.is_recording():
            self.span.set_attribute(keys.SESSION, session_id)
        if self.task and self.task.span == self.span.get_span_context():
            # The agent may have opened a session, or switched content off, after it had named the task.
            self.task.session |= sessions.current(self._caller)

    def _look_past_proxy(self) -> None:
        """A proxy's span may never reach the backend, so the hop hangs from its sender's instead."""
        parent = trace.get_current_span(self._caller).get_span_context()
        sender = callers.sender_behind_proxy(parent, self.attributes)
        if sender:
            reparent(self.span, sender)
            self.span.add_link(parent)
            self._caller = trace.set_span_in_context(NonRecordingSpan(sender), self._caller)

    def _names_trace_of_task(self) -> bool:
        caller = trace.get_current_span(self._caller).get_span_context()
        return self.task is not None and caller.trace_id == self.task.span.trace_id

    def _take_session_of_task(self) -> None:
        """A push comes with a `traceparent` alone, and so may a call from a process that was handed one."""
        if not self.task:
            return
        if keys.CONTENT_OFF in self.task.session:
            self._session.switch_content_off()
        if self._names_trace_of_task():
            self._session.opened = self.task.session


class ServedRequest:
    """One HTTP request that may be an A2A call. An ASGI or WSGI middleware shows it all that passes."""

    def __init__(self, hop: ServedHop, route: routes.RouteMatch | None, version: str | None) -> None:
        """`route` is given for HTTP+JSON, where the path names the method. JSON-RPC names it in the body."""
        self.hop = hop
        self.has_hung_up = False
        self.is_done = False
        self._route = route
        self._version = version
        self._body = bytearray()
        self._response = ResponseBody({})
        self._has_request = bool(route)  # The app need not read the body of a call that its path names.
        if route:
            hop.on_request(route.call(version))

    @watching
    def on_request_piece(self, piece: bytes, *, is_last: bool) -> None:
        if self.is_done or len(self._body) > MAX_BODY:
            return
        if _may_be_json_object(self._body):  # An upload is not held in memory.
            self._body += piece
        if not is_last:
            return
        self._has_request = True
        call = self._call_in_body()
        if call:
            self.hop.on_request(call)
        elif not self._route:
            self.hop.on_push(self._body)
        self._body.clear()
        self.is_done = not self.hop.is_watched

    @watching
    def on_headers(self, status: int, headers: Mapping[str, str]) -> None:
        """The names of the headers are in lower case."""
        if self._route and self._route.route.is_only_a2a and status == 200:
            _BASES.add(self._route.base)
        if self.is_done:
            return
        content_type = headers.get("content-type", "")
        self._response = ResponseBody(headers)
        self.hop.on_headers(status, content_type)
        if not self._has_request:
            # The request was refused before its body was read. Only peers send this baggage, so it was A2A.
            if status >= 400 and sessions.TRACE_NAME in sessions.current():
                self.hop.finish()
                self.is_done = True
            return
        may_be_json_rpc = status == 200 and "json" in content_type
        self.is_done = not (self.hop.method or self.hop.task or may_be_json_rpc)

    def on_response_piece(self, piece: bytes, *, is_last: bool) -> None:
        if self.is_done or not self._has_request:
            return
        with watching:
            decoded = self._response.decode(piece)
            self.hop.on_piece(decoded, is_compressed=not self._response.is_readable)
            if not (is_last or self._response.is_whole or self.hop.is_over):
                return
            if not self.has_hung_up:
                self.hop.on_body_end()
            self.finish_early()

    @watching
    def on_error(self, error: Exception) -> None:
        self.hop.fail(type(error).__name__, str(error))

    @watching
    def finish(self) -> None:
        if self._has_request and not self.is_done and self.hop.is_watched:
            self.is_done = True
            self.hop.finish(left_early=self.has_hung_up)

    @watching
    def finish_early(self) -> None:
        """The span is stored before the last bytes leave, so a caller who has the answer finds it."""
        self.finish()
        if self.hop.method:
            pass_on_early(self.hop.span)

    def _call_in_body(self) -> Call | None:
        """The body decides, because some servers speak JSON-RPC at the paths of HTTP+JSON."""
        if not self._route:
            return json_rpc_call(json_rpc_request(self._body))
        if not self._body:
            return None
        document = json_object(self._body)
        by_path = self._route.call(self._version)
        if "jsonrpc" not in document:
            return by_path._replace(params=document | self._route.params)
        by_path = by_path._replace(binding=methods.JSON_RPC, params=document.get("params"))
        return json_rpc_call(document) or by_path


@watching
def watch(
    described: dict[str, Any], version: str | None, session: sessions.RequestSession
) -> ServedRequest | None:
    """Takes a request's attributes and its version header. Returns None if it cannot be an A2A call."""
    verb = described["http.request.method"]
    route = _a2a_route(verb, described["url.path"], version)
    if not route and verb != "POST":
        return None
    hop = ServedHop(session)
    hop.attributes |= described
    return ServedRequest(hop, route, version)


def _may_be_json_object(body: bytearray) -> bool:
    """Takes as much of a body as has arrived."""
    start = body[:_LONGEST_INDENT].removeprefix(BOM_UTF8).lstrip()
    return not start or start.startswith(b"{")


def _a2a_route(verb: str, path: str, version: str | None) -> routes.RouteMatch | None:
    """A path such as `/tasks/7` is A2A only if the caller says so, or if messages are sent beside it."""
    found = routes.match(verb, path)
    if not found:
        return None
    is_from_peer = found.call(None).version == "0.3" and sessions.TRACE_NAME in sessions.current()
    if found.route.is_only_a2a or version is not None or is_from_peer or found.base in _BASES:
        return found
    return None
