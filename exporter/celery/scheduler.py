"""The schedule entry that workers write, and the RedBeat scheduler that runs it.

This module depends on RedBeat's internals, so pyproject.toml caps its version.
"""

import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from celery import Celery
from celery.schedules import schedule
from redbeat import RedBeatScheduler, RedBeatSchedulerEntry
from redbeat.schedulers import ensure_conf, get_redis
from redis import RedisError

from exporter.ledger.keys import FORWARD_QUEUE, MAP_QUEUE, TASK_QUEUES, KeySpace
from exporter.redis.error_log import log_error, log_recovery

ENTRY_NAME = "periodic_map_streams"
CLOCK_TOLERANCE = timedelta(seconds=1)
MAX_LIST_LENGTHS = dict.fromkeys(TASK_QUEUES, 20_000) | {MAP_QUEUE: 3, FORWARD_QUEUE: 200}
"""A list that no worker consumes is trimmed to its newest messages. The ledger recovers others."""


def write_schedule(app: Celery, period: int) -> None:
    """Save the entry if it is missing or has another period.

    An unconditional save would postpone the next run, indefinitely if workers keep restarting.
    """
    _synchronize_clock(app)
    entry = RedBeatSchedulerEntry(
        ENTRY_NAME, "graph.map_streams", schedule(period, app=app), app=app
    )
    if stored_entry := _load_entry(app):
        has_same_period = stored_entry.schedule.run_every == entry.schedule.run_every
        if has_same_period and _get_score(stored_entry) is not None:
            return
        entry.last_run_at = stored_entry.last_run_at
    entry.save()


def is_beat_running(app: Celery) -> bool:
    _cap_lock_ttl(app)
    return bool(get_redis(app).exists(ensure_conf(app).lock_key))


def _synchronize_clock(app: Celery) -> None:
    """Make `app.now` follow Redis's clock, so that the clocks of the machines need not agree."""
    seconds, microseconds = get_redis(app).time()
    app.clock_offset = timedelta(seconds=time.time() - seconds - microseconds / 1e6)


def _load_entry(app: Celery) -> RedBeatSchedulerEntry | None:
    try:
        return RedBeatSchedulerEntry.from_key(ensure_conf(app).key_prefix + ENTRY_NAME, app=app)
    except KeyError:
        return None


def _get_score(entry: RedBeatSchedulerEntry) -> float | None:
    """Return the epoch second from which RedBeat loads `entry`, or None if it is not scheduled."""
    conf = ensure_conf(entry.app)
    score: float | None = get_redis(entry.app).zscore(conf.schedule_key, entry.key)
    return score


def _reset_future_entry(app: Celery) -> None:
    """Make the entry due if it was written before Redis's clock moved back."""
    if not (entry := _load_entry(app)):
        return
    now, period = app.now(), entry.schedule.run_every
    is_last_run_in_future = (entry.last_run_at or now) > now + CLOCK_TOLERANCE
    max_score = (now + period + CLOCK_TOLERANCE).timestamp()
    if is_last_run_in_future or (_get_score(entry) or 0) > max_score:
        entry.reschedule(now - period)


def _cap_lock_ttl(app: Celery) -> None:
    """Limit the lock's TTL to its timeout. The TTL grows when Redis's clock moves back."""
    conf = ensure_conf(app)
    get_redis(app).expire(conf.lock_key, conf.lock_timeout, lt=True)


class ReconnectingScheduler(RedBeatScheduler):  # type: ignore[misc]
    """Retries after a Redis error or the loss of its lock, where RedBeat exits."""

    def __init__(self, app: Celery, **options: Any) -> None:
        super().__init__(app, **options)
        self.lock = get_redis(app).lock(
            ensure_conf(app).lock_key, self.lock_timeout, thread_local=False
        )
        self.lock_key = None  # Disables RedBeat's own locking; `tick` manages the lock.

    def setup_schedule(self) -> None:
        """Do nothing: workers write the only entry, so beat can start during a Redis outage."""

    def tick(self, *args: Any, **options: Any) -> float:
        try:
            if self._acquire_or_renew_lock():
                _synchronize_clock(self.app)
                _reset_future_entry(self.app)
                delay_seconds = super().tick(*args, **options)
            else:
                _cap_lock_ttl(self.app)
                delay_seconds = self.max_interval
        except Exception as error:
            log_error(error)
            return 1
        log_recovery()
        return float(delay_seconds)

    def _acquire_or_renew_lock(self) -> bool:
        """Return False while another beat holds the lock."""
        lock = self.lock
        return bool(lock.reacquire() if lock.owned() else lock.acquire(blocking=False))

    def maybe_due(self, entry: RedBeatSchedulerEntry, **options: Any) -> float:
        """Send the entry's task if it is due. Unlike in RedBeat, an error propagates to `tick`.

        Runs are aligned to whole seconds, like the watermark: a fraction would only add latency.
        """
        if entry.is_due()[0]:
            entry = entry.next(self.app.now().replace(microsecond=0))
            self.apply_async(entry, advance=False)
            keys = KeySpace(self.app.conf.broker_transport_options.get("global_keyprefix"))
            with get_redis(self.app).pipeline(transaction=False) as pipeline:
                for queue_name, max_length in MAX_LIST_LENGTHS.items():
                    pipeline.ltrim(keys.get_queue_key(queue_name), 0, max_length - 1)
                pipeline.execute()
        return float(entry.is_due()[1])

    @property
    def _maybe_due_kwargs(self) -> dict[str, Any]:
        """Omit RedBeat's producer, which logs each connection attempt and then raises."""
        return {}

    def close(self) -> None:
        with suppress(RedisError):
            super().close()
