"""The formats of a record. Each splices bytes around the source's JSON, which is not re-encoded."""

from functools import lru_cache

from exporter.outputs import azure_monitor
from exporter.outputs.base import Batch
from exporter.outputs.encoding import encode_open_object
from exporter.settings import Settings
from exporter.time_range import format_timestamp


@lru_cache(maxsize=4096)
def encode_timestamp(epoch_second: int) -> bytes:
    return format_timestamp(epoch_second).encode()


class Formatter:
    def __init__(self, format_name: str, settings: Settings) -> None:
        self.format_name = format_name
        self._settings = settings

    def format_batch(self, batch: Batch) -> list[bytes]:
        """Return one line of JSON per record, without the newline."""
        # A receiver would refuse a whole request, and a reader a whole file, for one invalid byte.
        bodies = [
            body if body.isascii() else body.decode(errors="replace").encode()
            for body, _, _ in batch.records
        ]
        if self.format_name == "envelope":
            return _wrap_in_envelopes(batch, bodies)
        if category := self.get_category(batch):
            timestamps = map(encode_timestamp, batch.epoch_seconds)
            return azure_monitor.wrap_records(category, batch.tenant_id, timestamps, bodies)
        return bodies

    def get_category(self, batch: Batch) -> azure_monitor.Category | None:
        """Return the diagnostic-settings category that wraps the records, if one does."""
        if self.format_name != "azure_monitor":
            return None
        return azure_monitor.CATEGORIES.get(self.get_base_source_name(batch))

    def get_base_source_name(self, batch: Batch) -> str:
        """Return the source's name or, for a custom source, that of its `base`."""
        sources = self._settings.sources
        for tenant in self._settings.tenants or ():
            if tenant["name"] == batch.tenant_name:
                sources = tenant.get("sources", sources)
        base_names: dict[str, str | None] = {entry["name"]: entry.get("base") for entry in sources}
        return base_names.get(batch.source_name) or batch.source_name


def _wrap_in_envelopes(batch: Batch, bodies: list[bytes]) -> list[bytes]:
    feed_members = encode_open_object(
        {"tenant": batch.tenant_name, "tenant_id": batch.tenant_id, "source": batch.source_name},
        "record_key",
    ).removeprefix(b"{")
    return [
        b'{"@timestamp":"%b",%b"%b","record":%b}'
        % (encode_timestamp(second), feed_members, record[1], body)
        for record, second, body in zip(batch.records, batch.epoch_seconds, bodies, strict=True)
    ]
