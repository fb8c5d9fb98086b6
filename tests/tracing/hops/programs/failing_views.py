"""A view that raises, in Flask and in Django. Each framework answers 500 by itself."""

import asyncio

import httpx
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.urls import path
from flask import Flask

import onetree


def view(request=None, name=""):
    raise ValueError(f"No {name} today.")


def ask_wsgi(app, name):
    with httpx.Client(transport=httpx.WSGITransport(onetree.instrument_app(app))) as client:
        return client.get(f"http://localhost/ask/{name}")


async def ask_asgi(app, name):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(onetree.instrument_app(app))) as client:
        return await client.get(f"http://localhost/ask/{name}")


onetree.setup("app")
urlpatterns = [path("ask/<name>", view)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["localhost"])
flask = Flask("app")
flask.get("/ask/<name>")(view)

assert ask_wsgi(flask, "flask").status_code == 500
assert ask_wsgi(get_wsgi_application(), "django").status_code == 500
assert asyncio.run(ask_asgi(get_asgi_application(), "django-asgi")).status_code == 500
