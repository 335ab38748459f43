"""A worker and beat in one process. gevent must have patched the standard library before this."""

import logging
import os
import signal
import warnings
from collections.abc import Mapping
from typing import Any

import gevent
from celery.apps.worker import install_worker_int_handler
from celery.beat import Service
from celery.exceptions import SecurityWarning
from celery.worker import state
from kombu import Connection

from exporter.celery import celery as app
from exporter.celery.consumer import ReconnectingConsumer
from exporter.celery.graph_api_base import GraphApiTask
from exporter.settings import Settings

DRAIN_SECONDS = 0.2

log = logging.getLogger(__name__)


class _InterruptibleConnection:
    """Celery's loop waits 2 s for a message, and once more after it has seen a shutdown signal."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def drain_events(self, timeout: float) -> None:
        if state.should_stop is None and state.should_terminate is None:
            self._connection.drain_events(timeout=min(timeout, DRAIN_SECONDS))


class _Consumer(ReconnectingConsumer):
    def loop_args(self) -> tuple[Any, ...]:
        consumer, connection, *other_arguments = super().loop_args()
        return consumer, _InterruptibleConnection(connection), *other_arguments


class _Worker(app.Worker):  # type: ignore[misc, name-defined]
    def install_platform_tweaks(self, worker: object) -> None:
        """Exit with code 0 on SIGINT, which Celery treats as a failure. Reload on SIGHUP."""
        super().install_platform_tweaks(worker)
        install_worker_int_handler(worker, exitcode=0)
        signal.signal(signal.SIGHUP, lambda *_: self.config_reloader.request_reload())


class EmbeddedWorker:
    def __init__(
        self, concurrency: int, loglevel: str, settings: Settings, flags: Mapping[str, object]
    ) -> None:
        """Raises `UsageFailure` if a setting is invalid or Redis is unsupported."""
        # Celery's warning against root takes eight lines, and names an option that `run` lacks.
        warnings.filterwarnings("ignore", "You're running the worker with super", SecurityWarning)
        self._worker = _Worker(
            pool_cls="gevent",
            consumer_cls=_Consumer,
            concurrency=concurrency,
            loglevel=loglevel,
            quiet=True,
            exporter_settings=settings,
            exporter_flags=flags,
        )
        if os.geteuid() == 0:
            log.warning("running as root, which the exporter does not need; use another user")
        self.runtime = GraphApiTask.get_runtime()

    def run_until_stopped(self) -> int:
        """Run until a shutdown signal, and return the exit code."""
        # Celery refuses `worker -B` on the gevent pool, but beat's service runs well as a greenlet.
        beat = gevent.spawn(Service(app, scheduler_cls=app.conf.beat_scheduler).start)
        # A worker whose beat has crashed would appear healthy and export nothing new.
        beat.link_exception(lambda _: setattr(state, "should_stop", 1))
        self._worker.start()
        beat.kill(timeout=2)  # It releases its lock, so a standby takes over immediately.
        return int(self._worker.exitcode or 0)
