"""Spreads a page's batches over round trips, as `push_strategy` and `push_mode` specify."""

import math
from itertools import batched
from typing import NamedTuple

import gevent
from gevent.pool import Pool
from gevent.util import wrap_errors
from redis import RedisError

from exporter.ledger.models import AppendResult, Lease, StagedPage
from exporter.ledger.page_store import MAX_BATCH_RECORDS
from exporter.ledger.scripts import raise_first_error
from exporter.queues.base import RecordQueue
from exporter.redis.errors import is_pool_exhausted


class PushOptions(NamedTuple):
    strategy: str
    mode: str
    greenlet_count: int

    @property
    def batch_size(self) -> int:
        return 1 if self.mode == "naive" else MAX_BATCH_RECORDS


def push_page(
    queue: RecordQueue, lease: Lease | None, staged_page: StagedPage, options: PushOptions
) -> AppendResult:
    def push_chunk(chunk: StagedPage) -> AppendResult:
        round_trips = _split_page(chunk, 1) if options.mode == "naive" else [chunk]
        return max(queue.append_page(lease, round_trip) for round_trip in round_trips)

    if options.strategy == "single":
        return push_chunk(staged_page)
    chunk_size = math.ceil(len(staged_page.batch_numbers) / options.greenlet_count)
    chunks = _split_page(staged_page, chunk_size)
    push_or_return_error = wrap_errors((Exception,), push_chunk)  # gevent would print tracebacks.
    if options.strategy == "spawn":
        greenlets = [gevent.spawn(push_or_return_error, chunk) for chunk in chunks]
        results = [greenlet.get() for greenlet in greenlets]
    else:
        results = list(Pool(options.greenlet_count).imap(push_or_return_error, chunks))
    try:
        return AppendResult(max(raise_first_error(results)))
    except RedisError as error:
        if not is_pool_exhausted(error):
            raise
        # With more greenlets than connections, the same chunks would fail on every attempt.
        return push_chunk(staged_page)


def _split_page(staged_page: StagedPage, batch_count: int) -> list[StagedPage]:
    return [
        staged_page.select_batches(numbers[0], numbers[-1])
        for numbers in batched(staged_page.batch_numbers, batch_count, strict=False)
    ]
