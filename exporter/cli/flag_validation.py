"""Refuses or reports settings flags that appear to direct a ledger command, but do not.

Workers apply their own settings to every read, whichever command enqueued it.
"""

from collections.abc import Sequence

from exporter.cli.invocation import Invocation, matches_tenant
from exporter.cli.rendering.console import print_notice
from exporter.cli.rendering.text import format_names
from exporter.ledger.models import FeedConfig
from exporter.settings.flags import UsageFailure

_EVALUATED_FLAGS = {
    *("app_config", "redis_url", "key_prefix", "state_dir"),
    *("tenant", "sources", "queue_key", "queue_type"),
}


def validate_flags(invocation: Invocation, configs: Sequence[FeedConfig]) -> None:
    """Raise `UsageFailure` if a flag contradicts a feed that the command is about to change."""
    _validate_selection_flags(invocation, configs)
    validate_queue_flags(invocation, configs)
    if ignored_names := invocation.flags.keys() - _EVALUATED_FLAGS:
        ignored_flags = format_names([f"--{name}" for name in ignored_names])
        print_notice(f"Ignoring {ignored_flags}: the workers' own settings apply.")


def validate_queue_flags(invocation: Invocation, configs: Sequence[FeedConfig]) -> None:
    """Raise `UsageFailure` if the flags name another record queue than that of `configs`."""
    key = invocation.parse_queue_key_flag()
    type_flag = "queue_type"
    if invocation.parse_flag("queue_backend") not in {None, "redis"}:
        type_flag = "queue_backend"
    queue_type = invocation.parse_flag(type_flag)
    for config in configs:
        if key and not is_feed_key(config, key):
            raise UsageFailure(
                f"--queue_key is {key}, but {config.name} delivers to {config.queue.key}; "
                "remove the flag. Only `replay` can deliver to another key"
            )
        if queue_type and queue_type != config.queue.type:
            raise UsageFailure(
                f"--{type_flag} is {queue_type}, but the queue type of {config.name} is "
                f"{config.queue.type}, which this command cannot change; remove the flag"
            )


def is_feed_key(config: FeedConfig, key: str) -> bool:
    """Return whether `key` is the feed's queue key, or the `queue_key` that it derives from."""
    from exporter.pipeline.feeds import build_source_suffix  # Imports the HTTP libraries.

    suffix = config.queue.key_suffix or build_source_suffix(config.source_name)
    return config.queue.key in {key, key + suffix}


def _validate_selection_flags(invocation: Invocation, configs: Sequence[FeedConfig]) -> None:
    tenant = None if invocation.tenant_names else invocation.flags.get("tenant")
    if tenant and not all(matches_tenant(config, str(tenant).strip()) for config in configs):
        raise UsageFailure("--tenant is a setting and selects no feeds; use --tenant-name")
    if entries := None if invocation.source_names else invocation.parse_flag("sources"):
        source_names = {entry["name"] for entry in entries}
        if any(config.source_name not in source_names for config in configs):
            raise UsageFailure("--sources is a setting and selects no feeds; use --source")
