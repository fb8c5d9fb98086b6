"""`instrument_app` on frameworks that catch a view's exception."""

from pathlib import Path

from tests.harness.collector import Collector

PROGRAMS = Path(__file__).with_name("programs")


def test_a_request_has_the_exception_that_its_framework_turned_into_a_500(world):
    with Collector() as collector:
        done = world.python(PROGRAMS / "failing_views.py", **collector.env)
    assert done.returncode == 0, done.stderr
    assert [(span.name, span.error, len(span.events)) for span in collector.spans()] == [
        ("[app] GET /ask/<name>", f"ValueError: No {name} today.", 1)
        for name in ("flask", "django", "django-asgi")
    ]
