"""Direct calls: reads and pushes on the first feed, outside the ledger."""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from exporter.ledger.models import AppendResult, StagedPage
from exporter.microsoft.errors import ServiceError
from exporter.pipeline.fetch import prepare_retry
from exporter.pipeline.publisher import FetchProgress
from exporter.pipeline.push_strategies import PushOptions, push_page
from exporter.pipeline.runtime import Runtime
from exporter.sources.base import NO_TIMESTAMP, Page, Query, Record
from exporter.time_range import TimeRange

DIRECT_FEED_ID = "direct"
"""Names the keys of the pages that direct calls stage."""

type DecodedRecords = Sequence[Mapping[str, Any]]


def read_pages(runtime: Runtime, time_range: TimeRange) -> Iterator[list[Record]]:
    """Yield the records of each page that has any. Sleeps where a task would be rescheduled."""
    digests: set[bytes] = set()  # The queries of one read may overlap.
    max_seconds = runtime.feeds[0].config.max_slice_seconds
    for part in time_range.split_evenly(math.ceil(time_range.seconds / max_seconds)):
        for page in _fetch_pages(runtime, part):
            records = {record[3]: record for record in page.records if record[3] not in digests}
            if records:
                digests.update(records)
                yield list(records.values())


def _fetch_pages(runtime: Runtime, time_range: TimeRange) -> Iterator[Page]:
    """Raises `ServiceError` where the ledger would record a gap."""
    feed, progress = runtime.feeds[0], FetchProgress()
    source = runtime.get_source(feed)
    query = Query(time_range, feed.source_spec.identity, must_confirm_end=True)
    while not progress.is_complete:
        source.authenticate_client()
        time.sleep(runtime.rate_limiter.reserve_request(feed.config) or 0)
        try:
            page = source.fetch_page(query, progress.cursor).decode_page()
        except ServiceError as error:
            time.sleep(prepare_retry(runtime, feed, progress, error))
            continue
        if page.truncated_seconds:
            raise ServiceError(
                f"{time_range} has a second with more records than any query returns"
            )
        if page.expired_seconds:
            raise ServiceError(f"{time_range} has records that have expired")
        if page.outage:
            raise ServiceError(f"the subscription is {page.outage}; a worker starts it")
        progress = FetchProgress(page.next_cursor, is_complete=page.next_cursor is None)
        yield page


def stage_records(runtime: Runtime, records: Sequence[Record], options: PushOptions) -> StagedPage:
    return runtime.page_store.stage_unleased(DIRECT_FEED_ID, records, options.batch_size)


def push_records(runtime: Runtime, records: DecodedRecords, strategy: str, mode: str) -> bool:
    """Return whether the queue took the records."""
    if mode not in {"pipe", "naive"}:
        raise ValueError(f"push_mode must be pipe or naive, not {mode!r}")
    if not records:
        return True
    options = PushOptions(strategy, mode, runtime.push_options.greenlet_count)
    encoded = [(json.dumps(record).encode(), NO_TIMESTAMP, True, b"") for record in records]
    staged_page = stage_records(runtime, encoded, options)
    return push_page(runtime.get_queue(None), None, staged_page, options) != AppendResult.BLOCKED
