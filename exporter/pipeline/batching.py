"""Reads stream entries, and groups them into the batches that an output is sent."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import astuple, replace
from xxhash import xxh3_128_hexdigest

from exporter.ledger.subscription_models import FeedLabel, SavedBatch, StreamConfig, StreamEntry
from exporter.ledger.subscriptions import SubscriptionClient
from exporter.outputs.base import RECORD_OVERHEAD_BYTES, Batch, OutputRecord
from exporter.pipeline.pool_retry import call_with_pool_retry

FIELD_NAMES = [b"body", b"tenant", b"tenant_id", b"source", b"record_key", b"second"]
"""The first fields of an entry or a dead letter, in order."""
FIRST_READ_COUNT = 50
"""The size of the entries is unknown before the first read."""
MAX_READ_COUNT = 2000
UNKNOWN_NAME = "unknown"
"""Labels an entry from an earlier release if the feeds of its stream differ in that name."""

type _Group = tuple[list[bytes], list[OutputRecord]]


class LoadedBatch(NamedTuple):
    saved: SavedBatch
    entry_ids: list[bytes]
    records: list[OutputRecord]

    def build_batch(self) -> Batch:
        label = self.saved.label
        return Batch(
            tenant_name=label.tenant_name,
            tenant_id=label.tenant_id,
            source_name=label.source_name,
            first_entry_id=self.saved.first_id,
            last_entry_id=self.saved.last_id,
            records=self.records,
        )

    def select_records(self, indexes: Sequence[int]) -> SavedBatch:
        """Return the saved form of a part of this batch."""
        entry_ids = tuple(self.entry_ids[index].decode() for index in indexes)
        return replace(
            self.saved,
            first_id=entry_ids[0],
            last_id=entry_ids[-1],
            record_count=len(entry_ids),
            byte_count=count_bytes([self.records[index] for index in indexes]),
            entry_ids=entry_ids,
        )


class Window(NamedTuple):
    """Consecutive entries that fit in one batch's size."""

    entries: list[StreamEntry]
    body_bytes: int
    is_full: bool


def count_bytes(records: Sequence[OutputRecord]) -> int:
    return sum([len(record[0]) for record in records]) + RECORD_OVERHEAD_BYTES * len(records)


class BatchReader:
    def __init__(self, client: SubscriptionClient, stream_key: str, stream: StreamConfig) -> None:
        self._stream_key = stream_key
        self._client = client
        self._stream = stream
        self._entry_bytes = 0
        """The average size in the last read."""

    def read_window(self, key: str, after_id: str, last_id: str, max_bytes: int) -> Window:
        """Read from `after_id`, which is exclusive. An entry above `max_bytes` is read alone."""
        entries: list[StreamEntry] = []
        byte_count, is_full = 0, False
        while not is_full:
            count = FIRST_READ_COUNT
            if self._entry_bytes:
                count = min((max_bytes - byte_count) // self._entry_bytes + 2, MAX_READ_COUNT)
            start = f"({entries[-1][0].decode() if entries else after_id}"
            chunk = call_with_pool_retry(self._client.read_entries, key, start, last_id, count)
            for entry in chunk:
                entry_bytes = len(entry[1][1]) + RECORD_OVERHEAD_BYTES
                if is_full := bool(entries) and byte_count + entry_bytes > max_bytes:
                    break
                entries.append(entry)
                byte_count += entry_bytes
            if len(chunk) < count:
                break
            is_full = is_full or byte_count >= max_bytes
            self._entry_bytes = byte_count // len(entries)
        return Window(entries, byte_count - RECORD_OVERHEAD_BYTES * len(entries), is_full)

    def build_batches(
        self, entries: Iterable[StreamEntry], after_id: str, dead_letter_feed_id: str | None = None
    ) -> list[LoadedBatch]:
        """Return one batch for each feed that has records among `entries`."""
        return [
            LoadedBatch(
                SavedBatch(
                    label=label or self._build_default_label(),
                    is_unlabeled=label is None,
                    after_id=after_id,
                    first_id=entry_ids[0].decode(),
                    last_id=entry_ids[-1].decode(),
                    record_count=len(records),
                    byte_count=count_bytes(records),
                    dead_letter_feed_id=dead_letter_feed_id,
                ),
                entry_ids,
                records,
            )
            for label, (entry_ids, records) in self._group_by_label(entries).items()
        ]

    def load_batch(self, key: str, saved: SavedBatch) -> LoadedBatch:
        """Read a saved batch again. It lacks the entries that someone has deleted since."""
        entries: list[StreamEntry] = []
        start = saved.first_id
        while not entries or entries[-1][0].decode() != saved.last_id:
            read_entries = self._client.read_entries
            chunk = call_with_pool_retry(read_entries, key, start, saved.last_id, MAX_READ_COUNT)
            if not chunk:
                break
            entries += chunk
            start = f"({chunk[-1][0].decode()}"
        if saved.entry_ids:
            entry_ids = {entry_id.encode() for entry_id in saved.entry_ids}
            entries = [entry for entry in entries if entry[0] in entry_ids]
        label = None if saved.is_unlabeled else saved.label
        return LoadedBatch(saved, *self._group_by_label(entries).get(label, ([], [])))

    def _group_by_label(self, entries: Iterable[StreamEntry]) -> dict[FeedLabel | None, _Group]:
        """An entry from an earlier release or a direct call has only `body`, and the label None."""
        groups: defaultdict[tuple[bytes, ...], _Group] = defaultdict(lambda: ([], []))
        names: tuple[bytes, ...]
        for entry_id, fields in entries:
            if fields[:12:2] == FIELD_NAMES and fields[11].isdigit():
                names = fields[3], fields[5], fields[7]
                # A dead letter gets another id, so the default second is fixed here.
                record = fields[1], fields[9], int(fields[11]) or _get_entry_second(entry_id)
            elif b"body" in fields[::2]:
                body = fields[2 * fields[::2].index(b"body") + 1]
                names, record = (), self._build_unlabeled_record(entry_id, body)
            else:
                continue
            entry_ids, records = groups[names]
            entry_ids.append(entry_id)
            records.append(record)
        return {
            FeedLabel(*(name.decode(errors="replace") for name in names)) if names else None: group
            for names, group in groups.items()
        }

    def _build_unlabeled_record(self, entry_id: bytes, body: bytes) -> tuple[bytes, bytes, int]:
        record_key = xxh3_128_hexdigest(self._stream_key.encode() + b" " + body).encode()
        return b" ".join(body.splitlines()), record_key, _get_entry_second(entry_id)

    def _build_default_label(self) -> FeedLabel:
        columns = zip(*map(astuple, self._stream.feeds.values()), strict=True)
        return FeedLabel(*(names[0] if len({*names}) == 1 else UNKNOWN_NAME for names in columns))


def _get_entry_second(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0]) // 1000
