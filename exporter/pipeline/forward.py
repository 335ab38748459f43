"""Forwards one stream to one output, under a lease.

A batch is saved before it is sent, and leaves the saved list only once each of its records is
accepted or a dead letter. The consumer group stays behind the oldest saved batch.
"""

import math
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import FIRST_COMPLETED, Future, wait

from msgspec.structs import replace
from redis import RedisError

from exporter.ledger.subscription_models import (
    FIRST_ID,
    DeadLetter,
    FeedLabel,
    ForwardProgress,
    Release,
    SavedBatch,
    SubscriptionClaim,
)
from exporter.ledger.subscriptions import SubscriptionClient
from exporter.outputs.base import BatchResult, OutputError
from exporter.pipeline.batching import BatchReader, LoadedBatch, Window
from exporter.pipeline.lease_renewal import LeaseLostError
from exporter.pipeline.output_selection import OutputSelector
from exporter.pipeline.output_sender import OutputSender
from exporter.pipeline.retry_policy import get_connection_wait_seconds
from exporter.redis.error_log import log_error

MAX_BATCHES_IN_FLIGHT = 8
TIME_SLICE_SECONDS = 10
"""After this long a forwarder reads no more, so that the output's other streams get their turn."""
POLL_SECONDS = 0.25
STOP_TIMEOUT_SECONDS = 2.5
"""How long a stopping worker waits for replies. A batch without one is sent again."""
MAX_BACKOFF_SECONDS = 15
MAX_RETRY_AFTER_SECONDS = 300


def compute_backoff_seconds(failure_count: int, retry_after_seconds: float | None) -> float:
    """The jitter separates the streams that one outage stopped together."""
    seconds = min(2.0 ** min(failure_count - 2, 10), MAX_BACKOFF_SECONDS) * random.uniform(0.7, 1)
    return max(seconds, min(retry_after_seconds or 0, MAX_RETRY_AFTER_SECONDS))


class StreamForwarder:
    def __init__(
        self,
        client: SubscriptionClient,
        sender: OutputSender,
        claim: SubscriptionClaim,
        stop_event: threading.Event,
    ) -> None:
        self._client, self._sender, self._stop_event = client, sender, stop_event
        self._lease, self._stream, self._batches = claim
        self._reader = BatchReader(client, self._lease.stream_key, claim.stream)
        self._feed_ids_by_label = {label: key for key, label in claim.stream.feeds.items()}
        self._retries = dict(self._lease.retries)
        self._cursor_id, self._cursor_offset = self._lease.cursor_id, self._lease.cursor_offset
        self._dead_letter_room = self._lease.dead_letter_room
        self._failure_count = self._lease.failure_count
        self._error: OutputError | None = None
        self._is_first_window, self._is_drained = True, False
        self._read_deadline = time.monotonic() + TIME_SLICE_SECONDS
        self._loaded: list[LoadedBatch] = []
        """Batches that await a save or room in flight. Their bytes are reserved."""
        self._in_flight: dict[Future[BatchResult | OutputError], LoadedBatch] = {}
        self._save_number = 0
        self._reset_changes()

    def _reset_changes(self) -> None:
        self._saved_at, self._has_changes, self._batched_bytes = time.monotonic(), False, 0
        self._dead_letters: list[DeadLetter] = []
        self._accepted_counts: Counter[str] = Counter()
        self._resolved_dead_letters: defaultdict[str, list[str]] = defaultdict(list)

    def forward_stream(self) -> None:
        """Send until no batch is due, one fails, or time is up. Raises `LeaseLostError`."""
        stop_deadline = math.inf
        try:
            while self._has_work and time.monotonic() < stop_deadline:
                has_loaded = self._can_load and self._load_batches()
                renew_at = self._saved_at + self._lease.lease_ms / 3000
                if self._has_changes or time.monotonic() > renew_at:
                    self._save_progress()
                self._send_loaded_batches()
                self._collect_outcomes(0 if has_loaded else POLL_SECONDS)
                if self._stop_event.is_set():
                    stop_deadline = min(stop_deadline, time.monotonic() + STOP_TIMEOUT_SECONDS)
        finally:
            self._sender.release_bytes(sum(batch.saved.byte_count for batch in self._loaded))
        self._save_progress(self._build_release())

    @property
    def _can_send(self) -> bool:
        max_count = 1 if self._failure_count else MAX_BATCHES_IN_FLIGHT  # One probes an outage.
        is_ending = self._stop_event.is_set() or self._sender.is_outdated
        return not (self._error or is_ending or len(self._in_flight) >= max_count)

    @property
    def _has_work(self) -> bool:
        return bool(self._in_flight or (self._loaded and self._can_send) or self._can_load)

    @property
    def _can_load(self) -> bool:
        if self._loaded or not self._can_send or time.monotonic() > self._read_deadline:
            return False
        can_read = not self._is_drained and self._dead_letter_room > 0
        return can_read or bool(self._find_unsent_batch() or self._find_retry())

    def _find_unsent_batch(self) -> SavedBatch | None:
        sent = {batch.saved for batch in self._in_flight.values()}
        return next((saved for saved in self._batches if saved not in sent), None)

    def _find_retry(self) -> str | None:
        """Return a feed whose dead letters are to be sent. Redis deletes each as it is resolved."""
        busy_ids = {saved.dead_letter_feed_id for saved in self._batches}
        return min(self._retries.keys() - busy_ids, default=None)

    def _load_batches(self) -> bool:
        """Load a saved batch, dead letters or new entries. Return False if there is no room."""
        saved = self._find_unsent_batch()
        reserved_bytes = saved.byte_count if saved else self._sender.batch_max_bytes
        if not self._sender.reserve_bytes(reserved_bytes, 0 if self._in_flight else POLL_SECONDS):
            return False
        try:
            if saved:
                self._load_saved_batch(saved)
            elif feed_id := self._find_retry():
                self._load_dead_letters(feed_id, reserved_bytes)
            else:
                self._load_new_entries(reserved_bytes)
        except RedisError as error:  # The replies of the batches in flight are still to be saved.
            log_error(error)
            self._read_deadline = 0
        finally:
            loaded_bytes = sum(batch.saved.byte_count for batch in self._loaded)
            self._sender.release_bytes(reserved_bytes - loaded_bytes)
        return True

    def _load_saved_batch(self, saved: SavedBatch) -> None:
        key = self._lease.stream_key
        if saved.dead_letter_feed_id:
            key = self._client.get_dead_letter_key(saved.dead_letter_feed_id, self._output_name)
        if (batch := self._reader.load_batch(key, saved)).records:
            self._loaded.append(batch)
        else:
            self._replace_batch(saved)

    def _load_dead_letters(self, feed_id: str, max_bytes: int) -> None:
        if self._resolved_dead_letters:  # They would be read again.
            self._save_progress()
        key = self._client.get_dead_letter_key(feed_id, self._output_name)
        window = self._reader.read_window(key, FIRST_ID, self._retries[feed_id], max_bytes)
        if not window.is_full:
            del self._retries[feed_id]
        self._add_batches(self._reader.build_batches(window.entries, FIRST_ID, feed_id))

    def _load_new_entries(self, max_bytes: int) -> None:
        """The ledger decides when a partial batch is due, so only the first window may be one."""
        window = self._reader.read_window(self._lease.stream_key, self._cursor_id, "+", max_bytes)
        self._is_drained = not window.is_full
        if window.entries and (window.is_full or self._is_first_window):
            self._advance_cursor(window)
        self._is_first_window = False

    def _advance_cursor(self, window: Window) -> None:
        batches = self._reader.build_batches(window.entries, self._cursor_id)
        self._add_batches([batch for batch in batches if self._is_selected(batch.saved)])
        self._cursor_id = window.entries[-1][0].decode()
        self._cursor_offset += len(window.entries)
        self._batched_bytes += window.body_bytes

    def _add_batches(self, batches: list[LoadedBatch]) -> None:
        self._loaded += batches
        self._batches += [batch.saved for batch in batches]
        self._has_changes = True

    def _replace_batch(self, saved: SavedBatch, *parts: SavedBatch) -> None:
        index = self._batches.index(saved)
        self._batches[index : index + 1] = parts
        self._has_changes = True

    def _send_loaded_batches(self) -> None:
        while self._loaded and self._can_send:
            batch = self._loaded.pop()
            outcome = self._sender.start_send(batch.build_batch(), batch.saved.byte_count)
            self._in_flight[outcome] = batch

    def _collect_outcomes(self, timeout: float) -> None:
        if not self._in_flight:
            return
        for outcome in wait(self._in_flight, timeout, FIRST_COMPLETED).done:
            batch = self._in_flight.pop(outcome)
            match outcome.result():
                case BatchResult() as result:
                    self._apply_result(batch, result)
                case OutputError(is_too_large=True) as error:
                    self._split_batch(batch, error)
                case OutputError() as error:
                    self._record_error(error)

    def _split_batch(self, batch: LoadedBatch, error: OutputError) -> None:
        if (count := len(batch.records)) == 1:
            self._apply_result(batch, BatchResult(rejections={0: str(error)}))
            return
        self._sender.reduce_batch_size(batch.saved.byte_count)
        halves = list(map(batch.select_records, (range(count // 2), range(count // 2, count))))
        if batch.saved.entry_ids is None:  # Each half is then all of its range.
            halves = [replace(half, entry_ids=None) for half in halves]
        self._replace_batch(batch.saved, *halves)

    def _apply_result(self, batch: LoadedBatch, result: BatchResult) -> None:
        saved, retry_indexes = batch.saved, sorted(result.retry_indexes)
        feed_id = (
            saved.dead_letter_feed_id
            or self._find_feed_id(saved.label)
            or min(self._lease.feed_ids)
        )
        for index, reason in sorted(result.rejections.items()):
            self._dead_letters.append(
                DeadLetter(feed_id, saved.label, *batch.records[index], reason)
            )
        resolved_count = len(batch.records) - len(retry_indexes)
        self._accepted_counts[feed_id] += resolved_count - len(result.rejections)
        self._dead_letter_room -= len(result.rejections)
        if saved.dead_letter_feed_id and resolved_count:
            resolved_indexes = set(range(len(batch.records))).difference(retry_indexes)
            resolved_ids = [batch.entry_ids[index].decode() for index in resolved_indexes]
            self._resolved_dead_letters[feed_id] += resolved_ids
            self._dead_letter_room += resolved_count
        self._replace_batch(saved, *[batch.select_records(retry_indexes)] if retry_indexes else [])
        if not self._error:
            self._failure_count = 0
        if result.retry_error:
            self._record_error(result.retry_error)

    def _record_error(self, error: OutputError) -> None:
        if not self._error:
            self._failure_count += 1
        if not self._error or error.retry_after_seconds:
            self._error, self._has_changes = error, True

    @property
    def _output_name(self) -> str:
        return self._lease.output_name

    def _find_feed_id(self, label: FeedLabel) -> str | None:
        """Since the append, a tenant may have got another name or another spelling of its id."""
        if label in self._feed_ids_by_label:
            return self._feed_ids_by_label[label]
        ledger_tenant = self._lease.tenant_aliases.get(label.tenant_id, label.tenant_id)
        feed_id = f"{ledger_tenant}/{label.source_name}"
        return feed_id if feed_id in self._stream.feeds else None

    def _is_selected(self, saved: SavedBatch) -> bool:
        """An unlabeled entry may be from any feed of the stream, so every output gets it."""
        feed_id = self._find_feed_id(saved.label)
        if saved.is_unlabeled or feed_id in self._lease.feed_ids:
            return True
        # A worker without this output adds a new feed to the stream, but not to the subscription.
        configs = [self._sender.config]
        if not feed_id:  # A worker that has reloaded before this one may have added the feed.
            configs += self._client.list_running_outputs(self._output_name)
        selector = OutputSelector(configs, self._lease.tenant_aliases)
        return bool(selector.list_output_names(saved.label))

    def _build_release(self) -> Release:
        if not self._error:
            if not self._batches:  # The batch that failed may have been purged or deleted.
                self._failure_count = 0
            return Release()
        seconds = compute_backoff_seconds(self._failure_count, self._error.retry_after_seconds)
        return Release(backoff_ms=round(seconds * 1000))

    def _save_progress(self, release: Release | None = None) -> None:
        """Retry through an outage of Redis: the next forwarder would repeat confirmed batches."""
        self._save_number += 1
        stream_batches = [saved for saved in self._batches if not saved.dead_letter_feed_id]
        progress = ForwardProgress(
            save_number=self._save_number,
            cursor_id=self._cursor_id,
            cursor_offset=self._cursor_offset,
            confirmed_id=stream_batches[0].after_id if stream_batches else self._cursor_id,
            batched_count=sum(saved.record_count for saved in stream_batches),
            batched_bytes=self._batched_bytes,
            accepted_counts=self._accepted_counts,
            resolved_dead_letters=self._resolved_dead_letters,
            failure_count=self._failure_count,
            error=str(self._error) if self._error else None,
            release=release,
        )
        while True:
            try:
                is_saved = self._client.save_subscription(
                    self._lease, progress, self._batches, self._dead_letters
                )
                break
            except RedisError as error:
                log_error(error)
                if self._stop_event.wait(5 * get_connection_wait_seconds()):
                    raise
        if not is_saved:
            raise LeaseLostError
        self._reset_changes()
