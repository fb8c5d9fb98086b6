"""Does what `opentelemetry-instrument onetree ...` does, but with the tests' own `sitecustomize`."""

from opentelemetry.instrumentation.auto_instrumentation import initialize

from onetree.cli import main

initialize(swallow_exceptions=False)
main()
