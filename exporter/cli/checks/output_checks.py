"""Checks where the records go: each output's destination, and lists that tenants share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from exporter.cli.checks.finding import Finding
from exporter.cli.rendering.text import format_names
from exporter.ledger.models import FeedConfig
from exporter.outputs import create_output
from exporter.outputs.base import OutputError
from exporter.pipeline.output_selection import OutputSelector
from exporter.settings import Settings


def check_outputs(settings: Settings, configs: Sequence[FeedConfig]) -> Iterator[Finding]:
    """Try each output that selects one of `configs`."""
    selector = OutputSelector(settings.outputs or ())
    names_by_feed = {config.name: selector.list_output_names(config.label) for config in configs}
    for config in settings.outputs or ():
        subject = f"output {config.name}"
        if not any(config.name in names for names in names_by_feed.values()):
            yield Finding("skipped", subject, "it selects none of these feeds")
            continue
        output = create_output(config, settings)
        try:
            yield Finding("ok", subject, output.check_connection())
        except OutputError as error:
            yield Finding("failed", subject, str(error))
        finally:
            output.close_connections()
    if settings.outputs and (unsent := [key for key, names in names_by_feed.items() if not names]):
        detail = f"none selects {format_names(unsent)}, whose records stay in Redis for a consumer"
        yield Finding("warning", "outputs", detail)


def check_shared_lists(configs: Sequence[FeedConfig]) -> Iterator[Finding]:
    tenants_by_key = defaultdict(set)
    for config in configs:
        if config.queue.redis_type == "list":
            tenants_by_key[config.queue.key].add(config.tenant_name)
    for key, tenant_names in tenants_by_key.items():
        if len(tenant_names) > 1:
            yield Finding(
                "warning",
                "shared list",
                f"{format_names(tenant_names)} share the list {key}, whose records do not name "
                "their tenant; give each its own queue_key, or set queue_type to stream",
            )
