"""A worker on a greenlet, for a command that supervises it. gevent's patches must precede it."""

import warnings
from typing import Self

import gevent
from celery.exceptions import SecurityWarning
from celery.worker import state

from exporter.celery import celery as app
from exporter.settings import Settings

CONCURRENCY = 128


class _Worker(app.Worker):  # type: ignore[misc, name-defined]
    def install_platform_tweaks(self, worker: object) -> None:
        """Leave the signal handlers to the command."""


class BackgroundWorker:
    """A context manager. It runs no beat, so no watermark advances.

    Its exit does not wait for the tasks, which would take seconds. The process must end next: the
    ledger treats that as any other crash of a worker.
    """

    def __init__(self, settings: Settings) -> None:
        warnings.filterwarnings("ignore", "You're running the worker with super", SecurityWarning)
        self._worker = _Worker(
            pool_cls="gevent",
            concurrency=CONCURRENCY,
            quiet=True,
            redirect_stdouts=False,
            exporter_settings=settings,
        )

    def __enter__(self) -> Self:
        self._greenlet = gevent.spawn(self._worker.start)
        return self

    def __exit__(self, *_: object) -> None:
        state.should_stop = 0

    @property
    def is_running(self) -> bool:
        return not self._greenlet.dead
