"""What a served agent tells `onetree doctor` about its export. It names no address and no key."""

from onetree.export.destinations import destinations
from onetree.tracing.settings import TracingSettings

EXPORT_PATH = "/export/ping"
"""The rule for health checks drops a path that ends like this, so it leaves no trace."""


def export_status(settings: TracingSettings) -> dict[str, object]:
    """The hash leaves out Langfuse's address, since a container may know the same Langfuse by another."""
    found = destinations(settings)
    projects = [each.id.partition("-")[2] for each in found if each.is_langfuse]
    return {"langfuse": next(iter(projects), None), "otlp": len(found) > len(projects)}
