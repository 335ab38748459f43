"""Reads a leased slice page by page, and stages each page for a store task."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import count

import msgspec

from exporter.ledger.models import Claim, RequestDenial, StagedPage, StageResult
from exporter.ledger.page_store import PagePosition, count_lookback_records
from exporter.microsoft.errors import RetentionError, ServiceError, ThrottledError
from exporter.pipeline import retry_policy, slice_sizing
from exporter.pipeline.feeds import Feed
from exporter.pipeline.lease_renewal import LeaseLostError, run_with_lease_renewal
from exporter.pipeline.pool_retry import call_with_pool_retry
from exporter.pipeline.publisher import FetchProgress, SleepLimiter, TaskPublisher
from exporter.pipeline.runtime import Runtime
from exporter.sources.base import EncodedPage, Identity, Page, Query, Receipt
from exporter.time_range import TimeRange

_decode_identity = cache(msgspec.json.Decoder(Identity).decode)
_decode_progress = msgspec.json.Decoder(FetchProgress).decode


class SliceFetcher:
    def __init__(self, runtime: Runtime, publisher: TaskPublisher, feed: Feed, claim: Claim):
        self._runtime = runtime
        self._publisher = publisher
        self._feed = feed
        self._lease = lease = claim.lease
        self._progress = _decode_progress(claim.progress or "{}")
        self._source = runtime.get_source(feed)
        self._query = Query(
            TimeRange(lease.query_start, lease.stop),
            _decode_identity(lease.identity),
            lease.retention_start,
            must_confirm_end=lease.is_last_read,
            is_isolated=lease.is_isolated,
            find_receipts=self._find_receipts,
        )

    def fetch_slice(self) -> None:
        """Fetch to the last page, or until the fetch is suspended. An exception fails the slice."""
        try:
            while not self._progress.is_complete:
                self._authenticate_tenant()  # First, so that the request is sent when it is due.
                delay_seconds = self._start_request()
                try:
                    if staged_page := self._fetch_page(delay_seconds):
                        self._publisher.send_store(self._lease, staged_page)
                except ServiceError as error:
                    self._handle_error(error)
        except LeaseLostError:
            return

    def _authenticate_tenant(self) -> None:
        resolver = self._runtime.tenant_resolver
        if not resolver.is_verified(self._lease) and not self._run_blocking(
            partial(call_with_pool_retry, resolver.verify_spelling, self._feed)
        ):
            raise LeaseLostError  # The maintenance loop deletes this feed, with its leases.
        if not self._lease.tenant_guid:
            guid = resolver.tenant_guids.get(self._lease.tenant_id)
            guid = guid or self._run_blocking(partial(resolver.resolve_guid, self._feed))
            self._lease = msgspec.structs.replace(self._lease, tenant_guid=guid)
        if not self._source.is_authenticated:
            self._run_blocking(self._source.authenticate_client)

    def _start_request(self) -> float:
        """Return the seconds until the next request is due. Suspends the fetch if it must wait."""
        sleep_limiter, wait_counts = SleepLimiter(self._publisher.max_sleep_seconds), count()
        while True:
            result = call_with_pool_retry(
                self._runtime.ledger.start_request,
                self._lease,
                self._progress.page_count,
                can_suspend=self._publisher.can_suspend,
            )
            if not isinstance(result, RequestDenial):
                return result
            if result == RequestDenial.LOST:
                raise LeaseLostError
            wait_seconds = retry_policy.get_poll_seconds(next(wait_counts))
            if result == RequestDenial.SUSPEND or not sleep_limiter.try_sleep(wait_seconds):
                self._suspend_fetch()

    def _fetch_page(self, delay_seconds: float) -> StagedPage | None:
        def send_request() -> EncodedPage:
            if delay_seconds:
                time.sleep(delay_seconds)
            return self._source.fetch_page(self._query, self._progress.cursor)

        encoded_page = self._run_blocking(send_request)
        with self._runtime.decode_limiter.reserve_memory(encoded_page.decoded_size):
            try:
                page = encoded_page.decode_page()
            except ServiceError as error:
                error.status_code = error.status_code or 200  # The response has arrived.
                raise
            self._count_request(page.status_code)
            self._split_if_dense(page)
            return self._stage_page(page)

    def _split_if_dense(self, page: Page) -> None:
        """End the lease, and enqueue the slice in parts, if `page` predicts far too many pages."""
        lease, progress = self._lease, self._progress
        if page.split_seconds:
            self._split_slice(lease.time_range.split_at(page.split_seconds))
        burst = slice_sizing.detect_burst(
            page, lease.time_range, self._feed.config.page_size, lease.priority_class
        )
        progress.dense_page_count = progress.dense_page_count + 1 if burst else 0
        if burst and slice_sizing.is_split_worthwhile(
            progress.dense_page_count, progress.page_count
        ):
            self._split_slice(
                slice_sizing.split_around_burst(lease.time_range, burst, lease.split_count),
                slice_sizing.get_next_slice_seconds(lease.time_range, burst),
            )

    def _split_slice(self, parts: list[TimeRange], next_slice_seconds: int | None = None) -> None:
        split_slice, split_count = self._runtime.ledger.split_slice, slice_sizing.MAX_SPLIT_COUNT
        call_with_pool_retry(split_slice, self._lease, parts, split_count, next_slice_seconds)
        raise LeaseLostError

    def _stage_page(self, page: Page) -> StagedPage | None:
        runtime, lease, progress = self._runtime, self._lease, self._progress
        progress.cursor, progress.is_complete = page.next_cursor, page.next_cursor is None
        progress.page_count, progress.failure_count = progress.page_count + 1, 0
        if not page.is_verification:
            progress.record_count += len(page.records) - count_lookback_records(lease, page)
        target_slice_seconds = page.target_slice_seconds or slice_sizing.compute_slice_seconds(
            progress.record_count / lease.time_range.seconds,
            self._feed.config.page_size,
            lease.priority_class,
        )
        position = PagePosition(
            progress.page_count, target_slice_seconds if progress.is_complete else None
        )
        result, staged_page = call_with_pool_retry(
            runtime.page_store.stage_page, lease, page, position, runtime.push_options.batch_size
        )
        if result == StageResult.LOST:
            raise LeaseLostError
        if not staged_page and result == StageResult.COMPLETE:
            call_with_pool_retry(runtime.ledger.ack_slice, lease)
        return staged_page

    def _handle_error(self, error: ServiceError) -> None:
        """Wait until the page can be requested again, or raise `error`."""
        runtime, lease = self._runtime, self._lease
        self._count_request(error.status_code, is_throttled=isinstance(error, ThrottledError))
        # A query is padded, so one that starts at the retention's start is rejected too.
        if isinstance(error, RetentionError) and error.retention_start >= max(
            lease.query_start, lease.retention_start + 1
        ):
            call_with_pool_retry(runtime.ledger.set_retention_start, lease, error.retention_start)
            raise LeaseLostError
        wait_seconds = prepare_retry(runtime, self._feed, self._progress, error)
        if not SleepLimiter(self._publisher.max_sleep_seconds).try_sleep(wait_seconds):
            self._suspend_fetch(wait_seconds)

    def _suspend_fetch(self, delay_seconds: float = 0) -> None:
        suspend_fetch, progress = self._runtime.ledger.suspend_fetch, self._progress
        encoded = msgspec.json.encode(progress).decode()
        call_with_pool_retry(
            suspend_fetch, self._lease, progress.page_count, encoded, delay_seconds
        )
        raise LeaseLostError

    def _run_blocking[T](self, request: Callable[[], T]) -> T:
        page_count = self._progress.page_count
        return run_with_lease_renewal(self._runtime, self._lease, page_count, request)

    def _find_receipts(self, receipts: Sequence[Receipt]) -> Sequence[bool]:
        return call_with_pool_retry(self._runtime.page_store.find_receipts, self._lease, receipts)

    def _count_request(self, status_code: int | None, *, is_throttled: bool = False) -> None:
        count_request, feed_id = self._runtime.ledger.count_request, self._lease.feed_id
        call_with_pool_retry(count_request, feed_id, status_code, is_throttled=is_throttled)


def prepare_retry(
    runtime: Runtime, feed: Feed, progress: FetchProgress, error: ServiceError
) -> float:
    """Apply the retry policy. Return the seconds until the next attempt, or raise `error`."""
    progress.failure_count += 1
    decision = retry_policy.decide_retry(
        error, progress.failure_count, is_first_page=progress.cursor is None
    )
    if decision.bucket_pause_seconds is not None:
        call_with_pool_retry(
            runtime.rate_limiter.pause_bucket,
            feed.config,
            decision.bucket_pause_seconds,
            reduce_rate=decision.reduce_rate,
        )
    if not decision.should_retry:
        raise error
    return decision.wait_seconds
