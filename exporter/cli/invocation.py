"""The arguments that all commands share: the settings flags and the feed filters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from exporter.cli.rendering.text import format_names
from exporter.ledger.keys import KeySpace
from exporter.ledger.models import FeedConfig
from exporter.settings import DECLARATIONS, Settings, load_settings
from exporter.settings.flags import UsageFailure
from exporter.settings.parsers import strip_quotes
from exporter.settings.reload import load_address_settings


@dataclass(frozen=True)
class Invocation:
    flags: Mapping[str, object]
    """The settings flags that were given, unparsed."""
    tenant_names: Collection[str]
    """From `--tenant-name`; empty for all."""
    source_names: Collection[str]
    """From `--source`; empty for all."""
    has_only_address: bool = False
    """The config file is broken, and `settings` has only those that locate the ledger."""

    @cached_property
    def settings(self) -> Settings:
        return (load_address_settings if self.has_only_address else load_settings)(self.flags)

    @cached_property
    def without_queue_key(self) -> Invocation:
        """For a command whose `--queue_key` is no setting, which the file would override."""
        flags = {name: value for name, value in self.flags.items() if name != "queue_key"}
        return replace(self, flags=flags) if "queue_key" in self.flags else self

    def parse_flag(self, name: str) -> Any:
        """Return a setting's value from its flag, even if the file overrides it, or else None."""
        text = strip_quotes(str(self.flags.get(name, "")))
        try:
            return DECLARATIONS[name].parser(text) if text else None
        except ValueError as error:
            raise UsageFailure(f"--{name} {error}") from None

    def parse_queue_key_flag(self) -> str | None:
        """Return the Redis key that `--queue_key` names, with `key_prefix` before it."""
        queue_name = self.parse_flag("queue_key")
        if not queue_name:
            return None
        return KeySpace(self.without_queue_key.settings.key_prefix).get_queue_key(queue_name)

    def select_feed_ids(self, configs: Sequence[FeedConfig]) -> set[str]:
        """Apply the filters. Raises `UsageFailure` for a name that matches no feed."""
        for name in self.tenant_names:
            if not any(matches_tenant(config, name) for config in configs):
                choices = format_names({config.tenant_name for config in configs})
                raise UsageFailure(f"no feed has the tenant {name!r}; choose from {choices}")
        if self.tenant_names:
            configs = [
                config
                for config in configs
                if any(matches_tenant(config, name) for name in self.tenant_names)
            ]
        available_sources = {config.source_name for config in configs}
        if unknown_sources := set(self.source_names) - available_sources:
            tenant_clause = f" of {format_names(self.tenant_names)}" if self.tenant_names else ""
            raise UsageFailure(
                f"no feed{tenant_clause} has the source {min(unknown_sources)!r}; "
                f"choose from {format_names(available_sources)}"
            )
        source_names = self.source_names or available_sources
        return {config.id for config in configs if config.source_name in source_names}


def matches_tenant(config: FeedConfig, tenant: str) -> bool:
    """Return whether `tenant` is the feed's tenant name, or a spelling of its id."""
    spellings = config.tenant_name.lower(), config.tenant_id, config.id.partition("/")[0]
    return tenant.lower() in spellings
