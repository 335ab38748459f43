"""A discrete-event simulation of beat, the dispatcher and fetch tasks, on the harness's clock."""

import heapq
import math
from bisect import bisect_right
from itertools import batched, count
from typing import NamedTuple

import msgspec

from exporter.ledger.models import Lease, RequestDenial
from exporter.ledger.page_store import PagePosition, count_lookback_records
from exporter.pipeline.publisher import FetchProgress
from exporter.pipeline.slice_sizing import compute_slice_seconds
from exporter.sources.base import Page
from tests.ledger.harness import build_record


class Request(NamedTuple):
    sent_at: float
    lease: Lease


def build_steady_source(records_per_second):
    """Return a `read_records` whose queries are padded by a second on each side, as Graph's are."""

    def read_records(lease):
        return [
            build_record(second, number)
            for second in range(lease.query_start - 1, lease.stop + 1)
            for number in range(
                math.floor(second * records_per_second),
                math.floor((second + 1) * records_per_second),
            )
        ]

    return read_records


def count_peak_requests(requests, window_seconds):
    """Return the most requests in any closed interval of `window_seconds`."""
    times = sorted(request.sent_at for request in requests)
    return max(bisect_right(times, time + window_seconds) - i for i, time in enumerate(times))


class Simulation:
    """Each task is a generator that yields the seconds for which it sleeps."""

    def __init__(self, harness, read_records, *, page_seconds=0.1, slot_count=100):
        """`page_seconds` is the response time of a full page."""
        self.harness = harness
        self.read_records = read_records
        self.page_seconds = page_seconds
        self.get_start_delay = lambda: 0.01
        """Returns the seconds from the dispatch of a message to the start of its task."""
        self.get_retry_after = lambda lease: None
        """Returns the Retry-After of a 429 for the request just sent, or None."""
        self.beat_seconds = harness.config.period
        self.requests = []
        self.acks = []
        self._configs = {config.id: config for config in harness.configs}
        self._tasks, self._sequence = [], count()
        self._dispatch_at = harness.now
        harness.register_slots(slot_count)
        self._start_task(self._run_beat())

    def run_for(self, seconds):
        """Return the requests that are sent in the next `seconds`."""
        harness, first_index = self.harness, len(self.requests)
        stop_at = harness.now + seconds
        while (event_at := min(self._tasks[0][0], self._dispatch_at)) < stop_at:
            if event_at > harness.now:
                harness.move_time(event_at - harness.now)
            if event_at == self._dispatch_at:
                claims, wait_seconds = harness.ledger.dispatch_slices()
                self._dispatch_at = harness.now + wait_seconds
                for claim in claims:
                    self._start_task(self._fetch_slice(*claim), self.get_start_delay())
            elif (sleep_seconds := next(task := heapq.heappop(self._tasks)[2], None)) is None:
                self._dispatch_at = harness.now
            else:
                self._start_task(task, sleep_seconds)
        harness.move_time(stop_at - harness.now)
        return self.requests[first_index:]

    def _start_task(self, task, delay_seconds=0):
        heapq.heappush(self._tasks, (self.harness.now + delay_seconds, next(self._sequence), task))

    def _run_beat(self):
        while True:
            yield self.beat_seconds
            self.harness.advance_watermark()
            self._dispatch_at = self.harness.now

    def _list_pages(self, lease):
        """Return each page with its response time. Padding fills pages, and is then discarded."""
        page_size, pages = self._configs[lease.feed_id].page_size, []
        for batch in list(batched(self.read_records(lease), page_size, strict=False)) or [()]:
            records = [record for record in batch if lease.query_start <= record[1] < lease.stop]
            pages.append((Page(records), self.page_seconds * max(0.05, len(batch) / page_size)))
        if lease.is_last_read and pages[0][0].records:
            pages.append((Page([], is_verification=True), self.page_seconds * 0.05))
        return pages

    def _fetch_slice(self, lease, encoded_progress):
        harness, config = self.harness, self._configs[lease.feed_id]
        progress = msgspec.json.decode(encoded_progress or "{}", type=FetchProgress)
        pages = self._list_pages(lease)
        while progress.page_count < len(pages):
            result = harness.ledger.start_request(lease, progress.page_count, can_suspend=True)
            if isinstance(result, RequestDenial):
                encoded_progress = msgspec.json.encode(progress).decode()
                harness.ledger.suspend_fetch(lease, progress.page_count, encoded_progress)
                return
            yield result
            self.requests.append(Request(harness.now, lease))
            if (retry_after := self.get_retry_after(lease)) is not None:
                harness.runtime.rate_limiter.pause_bucket(config, retry_after, reduce_rate=True)
                continue
            page, response_seconds = pages[progress.page_count]
            yield response_seconds
            harness.ledger.count_request(lease.feed_id, 200, is_throttled=False)
            self._store_page(lease, page, progress, is_last=progress.page_count + 1 == len(pages))
        assert harness.ledger.ack_slice(lease)
        self.acks.append((harness.now, lease))

    def _store_page(self, lease, page, progress, *, is_last):
        harness, page_size = self.harness, self._configs[lease.feed_id].page_size
        progress.page_count += 1
        progress.record_count += len(page.records) - count_lookback_records(lease, page)
        slice_seconds = compute_slice_seconds(
            progress.record_count / lease.time_range.seconds,
            page_size,
            lease.priority_class,
        )
        position = PagePosition(progress.page_count, slice_seconds if is_last else None)
        _, staged_page = harness.runtime.page_store.stage_page(lease, page, position, page_size)
        if staged_page:
            harness.append_page(lease, staged_page)
