"""Importing this sets tracing up, with a store. Each span has a text that needs masking."""

import os
import warnings

from opentelemetry import trace

import onetree

warnings.simplefilter("ignore", DeprecationWarning)
onetree.setup("app", store=True, rules=onetree.Rules(onetree.rename("as they are", to="{name}")))
tracer = trace.get_tracer("app")


def note(name):
    tracer.start_span(name, attributes={"text": "password=" + os.urandom(200).hex(" ", 4)}).end()
    if name == "failing":
        raise ValueError
