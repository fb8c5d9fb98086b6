"""Stands in front of a web app, and asks its framework what ASGI and WSGI do not say. It imports none."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any

_MARK = "onetree.traced"
"""Marks the apps that asked to be traced, and the functions that see to it."""

Serve = Callable[..., Any]
"""Takes the app, what calls it untraced, and the arguments of ASGI or WSGI."""


def is_asgi(app: Any) -> bool:
    """Some ASGI apps are plain functions that return a coroutine. They take three arguments, WSGI's two."""
    if inspect.iscoroutinefunction(app) or inspect.iscoroutinefunction(type(app).__call__):
        return True
    try:
        inspect.signature(app).bind("environ", "start_response")
    except TypeError:
        return True
    return False


def in_front_of(app: Any, serve: Serve) -> Any:
    """Have `serve` take the app's requests. An object is changed in place, and a function is wrapped.

    A middleware would come too late, because FastAPI starts its own span before any middleware runs.
    """
    if _MARK in getattr(app, "__dict__", ()):
        return app
    stock = type(app).__call__
    if not isinstance(stock, FunctionType) or not hasattr(app, "__dict__"):
        return _wrapped_function(app, serve)
    # Python looks for `__call__` on the class, so it is wrapped there. Other apps are left as they are.
    if _MARK not in vars(stock):
        type(app).__call__ = _wrapped_method(stock, serve, is_async=is_asgi(app))
    vars(app)[_MARK] = True
    return app


# These spell out their arguments, because servers tell ASGI, WSGI and an app's factory apart by them.
def _wrapped_function(app: Any, serve: Serve) -> Any:
    async def asgi_app(scope: Any, receive: Any, send: Any) -> Any:
        return await serve(app, app, scope, receive, send)

    def wsgi_app(environ: Any, start_response: Any) -> Any:
        return serve(app, app, environ, start_response)

    return _marked(asgi_app if is_asgi(app) else wsgi_app, like=app)


def _wrapped_method(stock: Any, serve: Serve, *, is_async: bool) -> Any:
    def call(app: object, *request: Any) -> Any:
        if _MARK not in getattr(app, "__dict__", ()):
            return stock(app, *request)
        return serve(app, partial(stock, app), *request)

    async def call_asgi(self: object, scope: Any, receive: Any, send: Any) -> Any:
        return await call(self, scope, receive, send)

    def call_wsgi(self: object, environ: Any, start_response: Any) -> Any:
        return call(self, environ, start_response)

    return _marked(call_asgi if is_async else call_wsgi, like=stock)


def _marked(wrapper: Any, *, like: Any) -> Any:
    update_wrapper(wrapper, like, updated=())
    vars(wrapper)[_MARK] = True
    return wrapper


def add_innermost_middleware(app: Any, middleware: type) -> None:
    """Only Starlette and FastAPI have a list of middleware, and it counts only until the first request."""
    if hasattr(app, "user_middleware") and not app.middleware_stack and not has_middleware(app, middleware):
        app.user_middleware.append(sys.modules["starlette.middleware"].Middleware(middleware))


def when_a_view_raises(receiver: Callable[..., None]) -> None:
    """Flask and Django turn the exception into a 500 themselves, and tell of it only by a signal."""
    for signals in ("flask.signals", "django.core.signals"):
        if signals in sys.modules:
            with suppress(RuntimeError):  # Before 2.3, Flask has signals only if blinker is installed.
                sys.modules[signals].got_request_exception.connect(receiver)


def has_middleware(app: object, middleware: type) -> bool:
    return any(each.cls is middleware for each in getattr(app, "user_middleware", ()))


def has_http_instrumentation(app: object) -> bool:
    """OpenTelemetry's instrumentors for Starlette and FastAPI set this flag."""
    return hasattr(app, "user_middleware") and getattr(app, "_is_instrumented_by_opentelemetry", False)


def asgi_route(app: Any, scope: Mapping[str, Any]) -> str | None:
    """The pattern of the request's path, such as `/orders/{id}`, if the framework tells it."""
    with suppress(Exception):  # Each framework has errors of its own for a path that it does not know.
        if hasattr(app, "get_response_async"):
            return _django_route(scope["path"])
        for route in _routes_of(app):
            match, _ = route.matches(scope)
            if match.name == "FULL":
                return str(route.path)
    return None


def wsgi_route(app: Any, environ: Mapping[str, Any]) -> str | None:
    """As `asgi_route`, for Django and Flask."""
    with suppress(Exception):
        if hasattr(app, "get_response"):
            return _django_route(environ["PATH_INFO"])
        rule, _ = app.url_map.bind_to_environ(environ).match(return_rule=True)
        return str(rule.rule)
    return None


def _routes_of(app: Any) -> Any:
    """A newer FastAPI lists an included router as one route, which has no path."""
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    return flatten(app.routes)


def _django_route(path: str) -> str:
    return f"/{sys.modules['django.urls'].resolve(path).route}"
