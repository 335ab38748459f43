"""The part of the tasks' base class that a worker uses: the runtime, and failure handling."""

import logging
import threading
import time
from typing import Any, ClassVar

from celery import Task, current_app

from exporter.celery.broker import configure_broker
from exporter.celery.format_1_messages import convert_arguments
from exporter.celery.publisher import CeleryPublisher, decode_argument
from exporter.celery.settings_channel import SettingsChannel
from exporter.ledger.models import Failure, FailureScope, Lease
from exporter.pipeline.failures import report_failure
from exporter.pipeline.forwarders import ForwarderPool
from exporter.pipeline.inline import InlinePublisher
from exporter.pipeline.publisher import TaskPublisher
from exporter.pipeline.retry_policy import classify_failure, is_expected_error
from exporter.pipeline.runtime import Runtime
from exporter.redis.error_log import log_error, log_recovery
from exporter.redis.errors import find_redis_error
from exporter.settings import load_settings

CHANNEL_POLL_SECONDS = 1

log = logging.getLogger(__name__)
_channel_lock = threading.Lock()


class ExpectedError(Exception):
    """Replaces an error of an outside service, whose own text may quote records.

    Its arguments are the fields of a `Failure`, so that a pool process can pickle it.
    """


class PipelineTask(Task):  # type: ignore[misc]
    throws = (ExpectedError,)
    failure_scope: FailureScope = "slice"
    _runtime: ClassVar[Runtime | None] = None
    _settings_channel: ClassVar[SettingsChannel | None] = None
    forwarders: ClassVar[ForwarderPool]
    """Set with the runtime."""

    @staticmethod
    def set_runtime(runtime: Runtime) -> Runtime:
        """Replace the runtime that all tasks of this process share."""
        configure_broker(current_app, runtime.settings)
        PipelineTask._runtime, PipelineTask.forwarders = runtime, ForwarderPool(runtime)
        return runtime

    @staticmethod
    def apply_runtime(runtime: Runtime) -> None:
        """Give later tasks the successor of the current runtime."""
        PipelineTask.forwarders.apply_settings(runtime.settings)
        PipelineTask._runtime = runtime

    @staticmethod
    def follow_settings(channel: SettingsChannel) -> None:
        """In a pool process, apply the main process's reloads from now on."""
        PipelineTask._settings_channel = channel

        def poll_channel() -> None:  # A forwarder runs on while its process gets no task.
            while True:
                time.sleep(CHANNEL_POLL_SECONDS)
                PipelineTask.get_runtime()

        threading.Thread(target=poll_channel, name="settings", daemon=True).start()

    @staticmethod
    def get_runtime() -> Runtime:
        if channel := PipelineTask._settings_channel:
            with _channel_lock:
                if PipelineTask._runtime and (update := channel.receive_settings()):
                    settings, is_follower = update
                    PipelineTask.apply_runtime(
                        PipelineTask._runtime.create_successor(settings, is_follower=is_follower)
                    )
        return PipelineTask._runtime or PipelineTask.set_runtime(Runtime(load_settings({})))

    def create_publisher(self) -> TaskPublisher:
        runtime = self.get_runtime()
        if self.app.conf.task_always_eager:
            return InlinePublisher(runtime)
        return CeleryPublisher(self.app, uses_gevent=runtime.uses_gevent)

    @property
    def is_direct_call(self) -> bool:
        return bool(self.request.called_directly or self.request.is_eager)

    def apply_async(self, args: Any = None, kwargs: Any = None, *more: Any, **options: Any) -> Any:
        """Celery copies `argsrepr` and `kwargsrepr` to events and logs. They get no record."""
        if args and not isinstance(args[0], str):
            options.setdefault("argsrepr", "(...)")
        if kwargs:
            options.setdefault("kwargsrepr", "{...}")
        return super().apply_async(args, kwargs, *more, **options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.is_direct_call:
            return super().__call__(*args, **kwargs)
        if (current_kwargs := convert_arguments(kwargs)) is None:
            return None
        try:
            result = self.run(*args, **current_kwargs)
        except Exception as error:
            if not is_expected_error(error):
                raise
            failure = classify_failure(error, self.failure_scope)
            if not args and not kwargs and find_redis_error(error):
                log_error(error)  # The next run of `map_streams` makes up for this one.
            elif not kwargs.get("lease"):  # Nothing retries a direct call.
                log.error("%s failed: %s", self.name, failure.message)
            raise ExpectedError(*failure) from None
        log_recovery()
        return result

    def on_failure(
        self, error: Exception, task_id: str, args: Any, kwargs: dict[str, Any], einfo: Any
    ) -> None:
        """Nack the task's slice, if it has one."""
        if not (lease := find_message_lease(kwargs)):
            return
        if isinstance(error, ExpectedError):
            failure = Failure(*error.args)
        else:
            failure = classify_failure(error, self.failure_scope)
        report_failure(self.get_runtime(), lease, failure)


def find_message_lease(kwargs: dict[str, Any]) -> Lease | None:
    """Return the lease in a task message's arguments, unless it is absent or malformed."""
    try:
        return decode_argument(kwargs.get("lease"), Lease)
    except TypeError, ValueError:
        return None
