"""Decides which outputs receive a feed's records."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from exporter.ledger.subscription_models import FeedLabel
from exporter.settings import Settings
from exporter.settings.outputs import OutputConfig


def resolve_outputs(settings: Settings) -> list[OutputConfig]:
    """Return the outputs, with each name from `tenants` in their filters replaced by its id.

    A name can belong to another tenant in a stream's older entries, and on another worker.
    """
    tenant_ids = {entry["name"]: entry["tenant"] for entry in settings.tenants or ()}
    return [
        replace(output, tenants=tuple(tenant_ids.get(each, each) for each in output.tenants))
        if output.tenants
        else output
        for output in settings.outputs or ()
    ]


class OutputSelector:
    """Indexes the filters by tenant, because each of hundreds of tenants may have an output."""

    def __init__(
        self, outputs: Iterable[OutputConfig], aliases: Mapping[str, str] | None = None
    ) -> None:
        """`aliases` are those of `TenantRegistry`. With them, any spelling of an id matches."""
        self._aliases = aliases or {}
        self._unfiltered: list[OutputConfig] = []
        self._by_name: defaultdict[str, list[OutputConfig]] = defaultdict(list)
        self._by_id: defaultdict[str, list[OutputConfig]] = defaultdict(list)
        for output in outputs:
            if output.tenants is None:
                self._unfiltered.append(output)
            for tenant in output.tenants or ():
                self._by_name[tenant].append(output)
                self._by_id[self._resolve_alias(tenant.lower())].append(output)

    def list_output_names(self, label: FeedLabel) -> list[str]:
        candidates = (
            *self._unfiltered,
            *self._by_name.get(label.tenant_name, ()),
            *self._by_id.get(self._resolve_alias(label.tenant_id), ()),
        )
        source = label.source_name
        return sorted({each.name for each in candidates if source in (each.sources or [source])})

    def _resolve_alias(self, tenant_id: str) -> str:
        return self._aliases.get(tenant_id, tenant_id)
