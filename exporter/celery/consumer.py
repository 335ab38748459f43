"""The worker's broker consumer, which survives Redis outages and malformed task messages."""

import logging
import time
import warnings
from collections.abc import Callable
from typing import Any

import kombu
from celery import Celery, signals
from celery.exceptions import CPendingDeprecationWarning
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from exporter.celery.broker import configure_broker_from_variables
from exporter.celery.control import RemoteControl
from exporter.celery.messages import MalformedMessageError, log_dropped_message, validate_task
from exporter.queues.log_handler import install_line_handlers
from exporter.redis.error_log import log_error
from exporter.redis.errors import find_redis_error
from exporter.settings.broker import unquote_broker_variable


def install_consumer_steps(app: Celery) -> None:
    """Add the bootstep, log filters and log handlers that `ReconnectingConsumer` runs with."""
    unquote_broker_variable()  # `celery inspect` and `celery purge` read it directly.
    configure_broker_from_variables(app)
    app.steps["consumer"].add(RemoteControl)
    for logger_name in ("celery.worker.consumer.consumer", "kombu.transport.redis"):
        logging.getLogger(logger_name).addFilter(_filter_redis_errors)
    signals.after_setup_logger.connect(install_line_handlers)
    signals.after_setup_task_logger.connect(install_line_handlers)


def _filter_redis_errors(record: logging.LogRecord) -> bool:
    """Redirect the Redis errors that Celery and kombu log at each attempt to `log_error`."""
    if record.levelno >= logging.WARNING and record.exc_info:
        if redis_error := find_redis_error(record.exc_info[1]):
            log_error(redis_error)
        return not redis_error
    return "Connection to broker lost" not in record.getMessage()


class ReconnectingConsumer(Consumer):  # type: ignore[misc]
    """Retries the broker every second without limit, and logs each error once."""

    class Blueprint(Consumer.Blueprint):  # type: ignore[misc]
        default_steps = tuple(
            step for step in Consumer.Blueprint.default_steps if not step.endswith(":Control")
        )

    def ensure_connected(self, conn: kombu.Connection) -> Any:
        while True:
            maybe_shutdown()
            try:
                return conn.ensure_connection(max_retries=0)
            except Exception as error:
                log_error(error)
                time.sleep(1)

    def on_connection_error_before_connected(self, exc: Exception) -> None:
        log_error(exc)

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        log_error(exc)
        # Celery warns that a default will change. With the ledger, both values are safe.
        with warnings.catch_warnings(action="ignore", category=CPendingDeprecationWarning):
            super().on_connection_error_after_connected(exc)
        time.sleep(0.5)  # A full or read-only server would fail the next attempt immediately.

    def create_task_handler(self, *args: Any, **options: Any) -> Callable[[kombu.Message], None]:
        handle_task = super().create_task_handler(*args, **options)

        def handle_message(message: kombu.Message) -> None:
            try:
                validate_task(message, self.app.tasks)
                handle_task(message)
            except MalformedMessageError as error:
                self._drop_message(message, str(error))
            except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
                self.on_invalid_task(None, message, error)  # A field that the schema omits.

        return handle_message

    def on_invalid_task(self, body: object, message: kombu.Message, exc: Exception) -> None:
        self._drop_message(message, f"Celery rejected it ({type(exc).__name__})")

    def _drop_message(self, message: kombu.Message, reason: str) -> None:
        log_dropped_message("a task queue", reason)
        if not message.acknowledged:
            message.reject()  # Otherwise it would count toward the prefetch limit forever.
