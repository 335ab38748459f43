"""The loop that runs beside a worker's tasks, in its main process."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from celery import Celery
from celery.worker import state as worker_state
from redis import RedisError

from exporter.celery.dispatch_loop import DispatchLoop
from exporter.celery.forward_loop import ForwardLoop
from exporter.celery.publisher import CeleryPublisher
from exporter.celery.scheduler import is_beat_running, write_schedule
from exporter.celery.settings_channel import SETTINGS_CHANNEL
from exporter.celery.task_base import PipelineTask, find_message_lease
from exporter.ledger.keys import FETCH_QUEUE, FORWARD_QUEUE
from exporter.ledger.reload_reports import ReloadReport, send_reload_report
from exporter.ledger.snapshots import BEAT_ROLE
from exporter.monitoring.change_log import ChangeLog
from exporter.monitoring.status import read_status
from exporter.pipeline.feeds import Feed
from exporter.pipeline.recovery import FeedMonitor
from exporter.pipeline.reloader import ConfigReloader
from exporter.pipeline.runtime import Runtime
from exporter.pipeline.subscriptions import SubscriptionMonitor
from exporter.queues import QUEUE_TYPES, create_queue
from exporter.redis.error_log import log_error, log_recovery
from exporter.redis.errors import CONNECTION_ERRORS, find_redis_error
from exporter.redis.validation import (
    UnsupportedRedisError,
    get_persistence_warning,
    get_server_info,
    validate_server,
)

TICK_SECONDS = 0.25
HEARTBEAT_SECONDS = 2
HEARTBEAT_TTL_SECONDS = 10
TRIM_SECONDS = 0.5
MIN_SYNC_SECONDS = 1
SYNCED_FEEDS_PER_SECOND = 100
LIVENESS_TIMEOUT_SECONDS = 60

log = logging.getLogger(__name__)


class MaintenanceLoop:
    """Sends heartbeats, applies reloads, keeps the feeds and the schedule in order."""

    def __init__(
        self, app: Celery, runtime: Runtime, concurrency: int, reloader: ConfigReloader
    ) -> None:
        self._reloader = reloader
        self._outdated_runtimes: list[Runtime] = []
        """Those that a reload has replaced, until the ledger has the new settings."""
        self._reload_count: int | None = None
        self._app = app
        self._runtime = runtime
        self._concurrency = concurrency
        publisher = CeleryPublisher(app, uses_gevent=runtime.uses_gevent)
        self._dispatch_loop = DispatchLoop(runtime, publisher)
        self._forward_loop = ForwardLoop(app, runtime, PipelineTask.forwarders)
        self._subscription_monitor = SubscriptionMonitor(runtime)
        self._monitor = FeedMonitor(runtime)
        self._change_log = ChangeLog()
        self._is_open = self._is_stopping = self._is_server_unsupported = False
        self._feed_count = 0
        self._ticked_at = time.monotonic()
        self._next_runs: dict[Callable[[], None], float] = {}
        self._thread = threading.Thread(target=self._run_loop, name="maintenance", daemon=True)

    def open_feeds(self) -> None:
        """Raises `UnsupportedRedisError`. The loop calls this if Redis is unreachable at first."""
        runtime, server_info = self._runtime, get_server_info(self._runtime.redis)
        validate_server(server_info, runtime.settings.redis_url)
        runtime.ledger.send_heartbeat([], HEARTBEAT_TTL_SECONDS)
        self._subscription_monitor.announce_outputs(self._task_queues)
        self._monitor.sync_feeds()
        self._sync_subscriptions()
        runtime.registry.advance_watermarks()
        self._is_open = True
        if warning := get_persistence_warning(server_info):
            log.warning("%s", warning)
        _log_cloud_warnings(runtime.feeds)
        self._write_schedule()

    def start_loop(self) -> None:
        self._thread.start()
        self._dispatch_loop.start_loop()
        if FORWARD_QUEUE in self._task_queues:
            self._forward_loop.start_loop()

    def stop_loop(self) -> None:
        self._is_stopping = True
        if self._thread.is_alive():
            self._thread.join(timeout=3)
        PipelineTask.forwarders.stop_forwarders()

    def is_healthy(self) -> bool:
        ticked_at = min(self._ticked_at, self._dispatch_loop.ticked_at)
        return time.monotonic() - ticked_at < LIVENESS_TIMEOUT_SECONDS

    def _run_loop(self) -> None:
        # A worker whose pool is full sets Celery's flags, but does not reach `stop_loop`.
        while not self._is_stopping and (
            worker_state.should_stop is None and worker_state.should_terminate is None
        ):
            try:
                if runtime := self._reloader.poll_file():
                    self._apply_runtime(runtime)
                if not self._is_open:
                    self.open_feeds()
                self._run_due_jobs()
            except UnsupportedRedisError as error:
                log.critical("%s", error)
                worker_state.should_stop = 2
            except Exception as error:
                log_error(error)
                time.sleep(1 - TICK_SECONDS)
            self._ticked_at = time.monotonic()
            time.sleep(TICK_SECONDS)
        self._dispatch_loop.stop_loop()
        self._forward_loop.stop_loop()
        with suppress(RedisError):  # The leases then expire.
            self._release_leases()

    def _run_due_jobs(self) -> None:
        """A job that Redis refuses does not stop the others, which may free its memory."""
        intervals = {
            self._register_reload: 0,
            self._send_heartbeat: HEARTBEAT_SECONDS,
            self._report_reload: HEARTBEAT_SECONDS / 2,
            self._monitor.sync_feeds: max(
                MIN_SYNC_SECONDS, self._feed_count / SYNCED_FEEDS_PER_SECOND
            ),
            self._detect_lost_feeds: 0,
            self._monitor.unconfigure_feeds: MIN_SYNC_SECONDS,
            self._trim_queues: TRIM_SECONDS,
            self._write_schedule: HEARTBEAT_SECONDS,
            self._log_changes: min(max(self._runtime.settings.period, 2), 30),
        }
        for run_job, interval_seconds in intervals.items():
            if time.monotonic() < self._next_runs.get(run_job, 0):
                continue
            try:
                run_job()
            except Exception as error:
                if isinstance(find_redis_error(error), CONNECTION_ERRORS):
                    raise
                log_error(error)
            self._next_runs[run_job] = time.monotonic() + interval_seconds
        log_recovery()

    def _apply_runtime(self, runtime: Runtime) -> None:
        """Switch this worker's processes to reloaded settings. That needs no Redis."""
        known_names = {feed.config.name for feed in self._runtime.feeds}
        _log_cloud_warnings(feed for feed in runtime.feeds if feed.config.name not in known_names)
        SETTINGS_CHANNEL.publish_settings(runtime.settings, is_follower=runtime.is_follower)
        PipelineTask.apply_runtime(runtime)
        self._dispatch_loop.apply_runtime(runtime)
        self._forward_loop.apply_runtime(runtime)
        self._subscription_monitor.apply_runtime(runtime)
        self._monitor.apply_runtime(runtime)
        self._outdated_runtimes.append(self._runtime)
        self._runtime = runtime

    def _register_reload(self) -> None:
        """Change the ledger as a rollout does: start with the new settings, then end the old."""
        if not self._outdated_runtimes:
            return
        self._send_heartbeat()  # First, so that all forwarders know the outputs of a new feed.
        self._monitor.sync_feeds()
        self._sync_subscriptions()
        for outdated in self._outdated_runtimes:
            if outdated.config_id != self._runtime.config_id:
                outdated.ledger.send_heartbeat([], 0)
        self._monitor.sync_feeds()  # Only now can a feed change its destination.
        self._sync_subscriptions()
        self._runtime.registry.advance_watermarks()
        self._report_reload(has_reloaded=True)
        self._outdated_runtimes.clear()

    def _report_reload(self, *, has_reloaded: bool = False) -> None:
        """Another worker's reload makes `sync_feeds` due, which is rare with many feeds."""
        runtime, report = self._runtime, self._reloader.report
        reload_count = send_reload_report(
            runtime.scripts,
            runtime.worker_id,
            report,
            HEARTBEAT_TTL_SECONDS,
            has_reloaded=has_reloaded,
        )
        if not has_reloaded and self._reload_count not in {None, reload_count}:
            self._next_runs.pop(self._monitor.sync_feeds, None)
        self._reload_count = reload_count

    @property
    def _task_queues(self) -> list[str]:
        return list(self._app.amqp.queues.consume_from)

    @property
    def _fetch_slot_count(self) -> int:
        """A tenth of the pool stays free for the other tasks."""
        is_fetching = FETCH_QUEUE in self._task_queues
        return self._concurrency - self._concurrency // 10 if is_fetching else 0

    def _send_heartbeat(self) -> None:
        ledger = self._runtime.ledger
        ledger.send_heartbeat(self._task_queues, HEARTBEAT_TTL_SECONDS, self._fetch_slot_count)
        self._subscription_monitor.announce_outputs(self._task_queues)

    def _sync_subscriptions(self) -> None:
        self._subscription_monitor.sync_if_due(self._monitor.summaries.values(), self._task_queues)

    def _trim_queues(self) -> None:
        self._sync_subscriptions()  # A stream must not be trimmed before its outputs hold it.
        queues_by_type = defaultdict(list)
        for config in {summary.config.queue for summary in self._monitor.summaries.values()}:
            queues_by_type[config.type].append(create_queue(config, self._runtime.page_store))
        for type_name, queues in queues_by_type.items():
            QUEUE_TYPES[type_name].trim_queues(queues)

    def _detect_lost_feeds(self) -> None:
        """Notice a loss of data before the next `sync_feeds`, which is rare with many feeds."""
        feed_count = self._runtime.scripts.count_feeds()
        if feed_count != self._feed_count:
            self._send_heartbeat()
            self._monitor.sync_feeds()
            self._sync_subscriptions()
            self._feed_count = len(self._monitor.summaries)

    def _write_schedule(self) -> None:
        """Redis may have lost the entry, or the feeds may have changed their period."""
        summaries = self._monitor.summaries.values()
        periods = [s.config.period for s in summaries if s.is_active and not s.is_replay_copy]
        write_schedule(self._app, min(periods, default=self._runtime.settings.period))
        # Beat's lock may be on another server than the ledger, where `status` cannot see it.
        if is_beat_running(self._app):
            self._runtime.ledger.send_heartbeat([BEAT_ROLE], 2 * HEARTBEAT_SECONDS)

    def _log_changes(self) -> None:
        try:  # A running worker does not stop for this: it can restore an evicted ledger.
            validate_server(get_server_info(self._runtime.redis), self._runtime.settings.redis_url)
            self._is_server_unsupported = False
        except UnsupportedRedisError as error:
            if not self._is_server_unsupported:
                log.error("%s", error)
            self._is_server_unsupported = True
        self._change_log.log_changes(read_status(self._runtime.scripts))

    def _release_leases(self) -> None:
        leases = [find_message_lease(each.kwargs) for each in list(worker_state.requests.values())]
        self._runtime.ledger.release_worker_leases([lease.token for lease in leases if lease])
        self._runtime.ledger.send_heartbeat(
            [*self._task_queues, BEAT_ROLE], 0, self._fetch_slot_count
        )
        send_reload_report(self._runtime.scripts, self._runtime.worker_id, ReloadReport(), 0)


def _log_cloud_warnings(feeds: Iterable[Feed]) -> None:
    for feed in feeds:
        if feed.cloud_warning:
            log.warning("%s: %s", feed.config.name, feed.cloud_warning)
