"""The Celery app, and the bootstep that configures a worker from the settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any

import redis
from celery import Celery, bootsteps, signals
from celery.apps.beat import Beat

from exporter.celery.broker import configure_broker
from exporter.celery.config import PROFILES, CeleryConfigDev
from exporter.celery.consumer import install_consumer_steps
from exporter.celery.deadline import start_shutdown_deadline
from exporter.celery.graph_api_base import GraphApiTask
from exporter.celery.maintenance import MaintenanceLoop
from exporter.celery.settings_channel import SETTINGS_CHANNEL
from exporter.ledger.keys import FETCH_QUEUE
from exporter.monitoring.server import MetricsServer
from exporter.pipeline.feeds import MissingCredentialsError, build_feeds
from exporter.pipeline.reloader import ConfigReloader
from exporter.pipeline.runtime import Runtime
from exporter.redis.error_log import log_error
from exporter.redis.errors import describe_redis_error, is_access_refused
from exporter.redis.validation import UnsupportedRedisError
from exporter.settings import Settings, SettingsError, get_profile, load_settings
from exporter.settings.flags import UsageFailure, build_flags


@contextmanager
def _exit_on_setup_error() -> Iterator[None]:
    """End the command with one line and exit code 2, not a traceback."""
    try:
        yield
    except (SettingsError, UnsupportedRedisError) as error:
        raise UsageFailure(str(error)) from None


def _is_follower(settings: Settings, worker: Any) -> bool:
    """Validate the feeds. Return whether they lack credentials that this worker does not need."""
    try:
        build_feeds(settings)
    except MissingCredentialsError:
        if FETCH_QUEUE in worker.app.amqp.queues.consume_from:
            raise
        return True
    return False


class CustomArgs(bootsteps.StartStopStep):  # type: ignore[misc]
    """Merges file, flags and variables, passes them to `GraphApiTask`, and writes the schedule."""

    requires = ("celery.worker.components:Pool",)  # It then stops first, and the pool can drain.

    def __init__(self, worker: Any, **options: Any) -> None:
        super().__init__(worker, **options)
        # Workers coordinate through the ledger, and need not discover each other.
        worker.options.update(without_mingle=True, without_gossip=True)
        with _exit_on_setup_error():
            settings = options.get("exporter_settings") or load_settings(options)
            runtime = Runtime(settings, is_follower=_is_follower(settings, worker))
            GraphApiTask.set_runtime(runtime)
            # A command that passes its own settings passes its flags too, if they may be reloaded.
            flags = options.get("exporter_flags") if "exporter_settings" in options else options
            worker.config_reloader = ConfigReloader(
                runtime, flags, partial(_is_follower, worker=worker)
            )
            self.maintenance = MaintenanceLoop(
                worker.app, runtime, worker.concurrency, worker.config_reloader
            )
            self.metrics_server = MetricsServer(settings, self.maintenance.is_healthy)
            try:
                self.maintenance.open_feeds()
            except redis.RedisError as error:
                if is_access_refused(error):
                    raise UnsupportedRedisError(describe_redis_error(error)) from None
                log_error(error)

    def start(self, worker: Any) -> None:
        self.metrics_server.start_serving()
        self.maintenance.start_loop()

    def stop(self, worker: Any) -> None:
        self.maintenance.stop_loop()

    terminate = stop


class ConfiguredBeat(Beat):  # type: ignore[misc]
    """Beat takes the same settings as a worker, and uses only the address of Redis."""

    def __init__(self, **options: Any) -> None:
        with _exit_on_setup_error():
            configure_broker(self.app, load_settings(options))
        self.app.conf.task_always_eager = False  # Beat runs no task, in any profile.
        super().__init__(**options)


class App(Celery):  # type: ignore[misc]
    clock_offset = timedelta()
    """How far this host's clock is ahead of Redis's, which the schedule follows."""

    def now(self) -> datetime:
        return datetime.now(UTC) - self.clock_offset

    @cached_property
    def Beat(self) -> Any:  # noqa: N802  Celery's name.
        return self.subclass_with_self(ConfiguredBeat, name="Beat")


# An unknown profile is reported when the settings are loaded.
app = App("exporter", config_source=PROFILES.get(get_profile(), CeleryConfigDev))
app.set_default()
app.steps["worker"].add(CustomArgs)
app.user_options["worker"] = build_flags()
app.user_options["beat"] = build_flags()
install_consumer_steps(app)


def _close_connections_before_fork(**_: object) -> None:
    GraphApiTask.get_runtime().close_idle_connections()
    app.redbeat_redis.connection_pool.disconnect(inuse_connections=False)


def _replace_runtime_after_fork(**_: object) -> None:
    parent = GraphApiTask.get_runtime()
    GraphApiTask.set_runtime(
        Runtime(parent.settings, parent.worker_id, is_follower=parent.is_follower)
    )
    GraphApiTask.follow_settings(SETTINGS_CHANNEL)


def _stop_forwarders(**_: object) -> None:
    GraphApiTask.forwarders.stop_forwarders()


signals.worker_process_shutdown.connect(_stop_forwarders)
signals.worker_shutting_down.connect(start_shutdown_deadline)
signals.worker_before_create_process.connect(_close_connections_before_fork)
signals.worker_process_init.connect(_replace_runtime_after_fork)
