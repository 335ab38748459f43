"""Sends the task messages. A message names a lease or a staged page, and never holds a record."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

import gevent
import msgspec
from celery import Celery, Task

from exporter.ledger.keys import STORE_QUEUE
from exporter.ledger.models import Claim, Lease, StagedPage
from exporter.pipeline.retry_policy import is_expected_error
from exporter.redis.error_log import log_error

BROKER_LATENCY_SECONDS = 0.04
"""A delayed message is sent this much early."""
MAX_INLINE_BATCH_COUNT = 20
"""Redis takes so long to append a larger page that gevent fetches the next one meanwhile."""


class CeleryPublisher:
    """A `TaskPublisher` that sends tasks through the broker."""

    can_suspend = True

    def __init__(self, app: Celery, *, uses_gevent: bool) -> None:
        self._app = app
        self._uses_gevent = uses_gevent
        self.max_sleep_seconds = 0.25 if uses_gevent else 0.05

    def send_fetches(self, claims: Sequence[Claim]) -> None:
        with self._app.producer_or_acquire() as producer, producer.batch():  # One round trip.
            for lease, progress in claims:
                self._app.tasks["graph.fetch_stream"].apply_async(
                    lease.time_range.format_inclusive(),
                    {"lease": encode_argument(lease), "progress": progress},
                    kwargsrepr=lease.feed_id,
                    producer=producer,
                )

    def send_store(
        self, lease: Lease | None, staged_page: StagedPage, delay_seconds: float = 0
    ) -> None:
        """A worker that consumes the store queue runs a leased page's first attempt itself.

        A message costs a sixth of a small page's CPU time.
        """
        task = self._app.tasks["graph.store_records"]
        kwargs = {"lease": encode_argument(lease), "staged_page": encode_argument(staged_page)}
        send_message = partial(task.apply_async, ([],), kwargs, kwargsrepr=staged_page.feed_id)
        if delay_seconds:
            _send_after(delay_seconds, send_message)
        elif not lease or STORE_QUEUE not in self._app.amqp.queues.consume_from:
            send_message()
        elif self._uses_gevent and len(staged_page.batch_numbers) > MAX_INLINE_BATCH_COUNT:
            # It starts once this greenlet yields, so Redis admits the next request first.
            gevent.spawn(_run_locally, task, kwargs)
        else:
            _run_locally(task, kwargs)


def _run_locally(task: Task, kwargs: dict[str, str | None]) -> None:
    try:
        task.run([], **kwargs)
    except Exception as error:
        task.on_failure(error, None, (), kwargs, None)
        if not is_expected_error(error):
            raise


def encode_argument(value: msgspec.Struct | None) -> str | None:
    """kombu serializes one string faster than nested objects."""
    return None if value is None else msgspec.json.encode(value).decode()


def decode_argument[T](argument: str | None, value_type: type[T]) -> T | None:
    """Raises `TypeError` or `ValueError` unless this release encoded `argument`."""
    return None if argument is None else msgspec.json.decode(argument, type=value_type)


def _send_after(delay_seconds: float, send_message: Callable[[], object]) -> None:
    """Celery's `countdown` would depend on the clocks of two hosts."""

    def send_or_log() -> None:
        try:
            send_message()
        except Exception as error:
            log_error(error)  # The lease expires, and the slice is claimed again.

    timer = threading.Timer(
        delay_seconds - min(BROKER_LATENCY_SECONDS, delay_seconds / 2), send_or_log
    )
    timer.daemon = True
    timer.start()
