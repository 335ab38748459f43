"""Stages pages in Redis and appends them to a queue, so that records cross the network once."""

import secrets
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
from redis.exceptions import NoScriptError

from exporter.ledger.models import AppendResult, Lease, QueueConfig, StagedPage, StageResult
from exporter.ledger.scripts import ScriptRunner, raise_first_error
from exporter.sources.base import Page, Receipt, Record, RecordBody

# A batch is one script call, during which Redis serves no other client.
MAX_BATCH_RECORDS = 200
MAX_BATCH_BYTES = 400_000
# A typical page is one RPUSH. A huge one takes several, as each is copied twice before it is sent.
MAX_WRITE_ELEMENTS = 10_000
MAX_WRITE_BYTES = 3_000_000
ORPHAN_TTL_SECONDS = 30
"""The TTL of a page that is not yet attached to its lease, in case its writer dies."""
UNLEASED_TTL_SECONDS = 86400
"""The TTL of a page that a direct call staged."""
BLOCKED_TTL_SECONDS = 3

MARK_ONLY_LUA = "local deliver_records = nil"
"""The `delivery_lua` of a queue that has already written the records outside Redis."""

_pack_offset = struct.Struct("<I").pack
_pack_entry = struct.Struct("<I?8s").pack


class PagePosition(NamedTuple):
    """Where a page stands in the read of its slice."""

    page_number: int
    """Counts the pages of a lease from 1."""
    target_slice_seconds: int | None = None
    """Set on the last page only: the slice length that suits the density of this read."""


class PageStore:
    def __init__(self, scripts: ScriptRunner) -> None:
        self.scripts = scripts

    def stage_page(
        self, lease: Lease, page: Page, position: PagePosition, batch_size: int
    ) -> tuple[StageResult, StagedPage | None]:
        """Write a page and attach it to `lease`. The `StagedPage` is None if there is no record."""
        staged_page, element_count, pipeline = self._write_page(
            lease.feed_id, page.records, batch_size, ORPHAN_TTL_SECONDS
        )
        page_info = {
            "id": staged_page.page_id,
            "number": position.page_number,
            "element_count": element_count,
            "is_verification": page.is_verification,
            "record_count": len(page.records),
            "lookback_count": count_lookback_records(lease, page),
            "server_time": page.server_time or False,
            "truncated_seconds": list(page.truncated_seconds),
            "expired_seconds": list(page.expired_seconds),
            "outage": page.outage or False,
            "receipt": _encode_receipt(page.receipt) if page.receipt else False,
            "target_slice_seconds": position.target_slice_seconds or False,
        }
        keys = [self.scripts.keys.get_feed_key(lease.feed_id)]
        arguments = lease.start, lease.token, msgspec.json.encode(page_info)
        self.scripts.queue_script(
            pipeline, self.scripts.get_script("stage_page"), (keys, arguments)
        )
        try:
            reply = pipeline.execute()[-1]
        except NoScriptError:  # The commands before it in the transaction have run.
            reply = self.scripts.run_script("stage_page", keys, *arguments)
        result = StageResult(reply.decode())
        return result, staged_page if page.records and result != StageResult.LOST else None

    def stage_unleased(
        self, feed_id: str, records: Sequence[Record], batch_size: int
    ) -> StagedPage:
        """Write the records of a direct call, which no lease covers."""
        staged_page, _, pipeline = self._write_page(
            feed_id, records, batch_size, UNLEASED_TTL_SECONDS
        )
        pipeline.execute()
        return staged_page

    def _write_page(
        self, feed_id: str, records: Sequence[Record], batch_size: int, ttl_seconds: int
    ) -> tuple[StagedPage, int, Any]:
        """Write the layout that lua/shared/batches.lua describes.

        Returns the page, the length of its list, and an unexecuted transaction with the last write.
        """
        bodies = [record[0] for record in records]
        batches = list(_split_into_chunks(bodies, batch_size, MAX_BATCH_BYTES))
        staged_page = StagedPage(feed_id, secrets.token_hex(8), 1, len(batches))
        entries = [_pack_entry(second, flag, digest) for _, second, flag, digest in records]
        batch_indexes = [
            _pack_offset(1 + len(batches) + start) + b"".join(entries[start:stop])
            for start, stop in batches
        ]
        elements = [b"%d" % len(batches), *batch_indexes, *bodies] if records else []
        key = self.scripts.keys.get_feed_key(feed_id, "page", staged_page.page_id)
        pipeline = self.scripts.redis.pipeline(transaction=not self.scripts.allow_oom)
        for start, stop in _split_into_chunks(elements, MAX_WRITE_ELEMENTS, MAX_WRITE_BYTES):
            if self.scripts.allow_oom:  # At `maxmemory`, only a script may write.
                self.scripts.run_script("write_page", [key], ttl_seconds, *elements[start:stop])
                continue
            if start:
                pipeline.execute()
            pipeline.rpush(key, *elements[start:stop])
            pipeline.expire(key, ttl_seconds)
        return staged_page, len(elements), pipeline

    def append_batches(
        self,
        lease: Lease | None,
        staged_page: StagedPage,
        queue: QueueConfig,
        delivery_lua: str,
        *delivery_arguments: str,
    ) -> AppendResult:
        """Run lua/append_batch.lua on each batch, in one round trip.

        `delivery_lua` defines `deliver_records(key, records)`, which writes the new records to the
        queue and returns true, or writes nothing and returns false to block.
        """
        keys = [self.scripts.keys.get_feed_key(staged_page.feed_id), queue.key]
        queue_arguments = queue.length_command, *delivery_arguments
        calls = [
            (keys, (*_identify_batch(lease, staged_page, number), *queue_arguments))
            for number in staged_page.batch_numbers
        ]
        script = self.scripts.get_script("append_batch", delivery_lua)
        replies = raise_first_error(self.scripts.run_pipelined(script, calls))
        return max(AppendResult[reply.decode().upper()] for reply in replies)

    def read_new_records(
        self,
        lease: Lease | None,
        staged_page: StagedPage,
        batch_number: int,
        *,
        should_renew: bool = False,
    ) -> list[bytes] | None:
        """Return what appending a batch would deliver, or None if the lease or batch is gone.

        `should_renew` gives a caller that writes the records itself a whole lease to do so.
        """
        arguments = _identify_batch(lease, staged_page, batch_number)
        records: list[bytes] | None = self.scripts.run_on_feed(
            "read_new_records", staged_page.feed_id, *arguments, int(should_renew)
        )
        return records

    def find_receipts(self, lease: Lease, receipts: Sequence[Receipt]) -> list[bool]:
        """Return for each receipt whether its page has been appended."""
        encoded_receipts = msgspec.json.encode(list(map(_encode_receipt, receipts)))
        replies = self.scripts.run_on_feed(
            "find_receipts", lease.feed_id, lease.start, lease.token, encoded_receipts
        )
        return list(map(bool, replies))

    def report_blocked(self, feed_id: str, reason: str) -> None:
        """Show `reason` in `status`, and limit the feed to one lease, for the next few seconds."""
        key = self.scripts.keys.get_feed_key(feed_id, "blocked")
        self.scripts.redis.set(key, reason, ex=BLOCKED_TTL_SECONDS)


def count_lookback_records(lease: Lease, page: Page) -> int:
    if lease.query_start == lease.start:
        return 0
    return sum(second < lease.start and not flag for _, second, flag, _ in page.records)


def _encode_receipt(receipt: Receipt) -> tuple[int, str]:
    return receipt.second, receipt.digest.hex()


def _identify_batch(
    lease: Lease | None, staged_page: StagedPage, batch_number: int
) -> tuple[int | None, str | None, str, int]:
    start, token = (lease.start, lease.token) if lease else (None, None)
    return start, token, staged_page.page_id, batch_number


def _split_into_chunks(
    items: Sequence[RecordBody], max_count: int, max_bytes: int
) -> Iterator[tuple[int, int]]:
    """Yield the slice bounds of chunks within both limits. A chunk has at least one item."""
    cumulative_bytes, start = [0, *accumulate(map(len, items))], 0
    while start < len(items):
        stop_by_bytes = bisect_right(cumulative_bytes, cumulative_bytes[start] + max_bytes) - 1
        stop = max(start + 1, min(start + max_count, stop_by_bytes))
        yield start, stop
        start = stop
