"""The bootstep for remote control (`celery inspect` and `celery control`)."""

import time

import kombu
from celery import bootsteps
from celery.worker import pidbox
from celery.worker.consumer import Consumer, Control

from exporter.celery.messages import (
    MalformedMessageError,
    log_dropped_message,
    validate_control_command,
)
from exporter.redis.error_log import log_error


class ValidatingPidbox(pidbox.Pidbox):  # type: ignore[misc]
    def on_message(self, body: object, message: kombu.Message) -> None:
        try:
            validate_control_command(message, self.node.handlers)
        except MalformedMessageError as error:
            log_dropped_message("the control channel", error)
        else:
            super().on_message(body, message)


class ReconnectingPidbox(ValidatingPidbox, pidbox.gPidbox):  # type: ignore[misc]
    """The pidbox for gevent. Celery's exits with a traceback when its connection fails."""

    def loop(self, consumer: Consumer) -> None:
        initial_connection = consumer.connection
        while consumer.connection is initial_connection:  # A new connection starts a new loop.
            try:
                super().loop(consumer)
                return
            except Exception as error:
                log_error(error)
                time.sleep(1)


class RemoteControl(bootsteps.StartStopStep):  # type: ignore[misc]
    """Replaces Celery's `Control` step, whose pidbox class is not configurable."""

    requires = Control.requires
    include_if = Control.include_if

    def create(self, consumer: Consumer) -> ValidatingPidbox:
        return (ReconnectingPidbox if consumer.pool.is_green else ValidatingPidbox)(consumer)

    def start(self, consumer: Consumer) -> None:
        self.obj.start(consumer)

    def stop(self, consumer: Consumer) -> None:
        self.obj.stop(consumer)

    def shutdown(self, consumer: Consumer) -> None:
        self.obj.shutdown(consumer)
