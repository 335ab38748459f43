"""The loop that starts fetches when time, rather than the end of a task, makes them possible."""

import threading
import time

from exporter.celery.publisher import CeleryPublisher
from exporter.pipeline.dispatcher import dispatch_slices
from exporter.pipeline.memory_recovery import MemoryRecovery
from exporter.pipeline.runtime import Runtime
from exporter.redis.error_log import log_error
from exporter.redis.errors import find_redis_error, is_out_of_memory

MIN_SLEEP_SECONDS = 0.04
MAX_SLEEP_SECONDS = 0.25
"""Also bounds the delay after a change by another process, such as a consumer or a command."""
ERROR_SLEEP_SECONDS = 1


class DispatchLoop:
    """Has its own thread, because a delay of one iteration leaves quota unused."""

    def __init__(self, runtime: Runtime, publisher: CeleryPublisher) -> None:
        self._publisher = publisher
        self.apply_runtime(runtime)
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run_loop, name="dispatch", daemon=True)
        self.ticked_at = time.monotonic()

    def apply_runtime(self, runtime: Runtime) -> None:
        self._runtime, self._memory_recovery = runtime, MemoryRecovery(runtime)

    def start_loop(self) -> None:
        self._thread.start()

    def stop_loop(self) -> None:
        self._is_stopping = True

    def _run_loop(self) -> None:
        checked_at = 0.0
        while not self._is_stopping:
            self.ticked_at = time.monotonic()
            if check_blocked := self.ticked_at - checked_at >= MAX_SLEEP_SECONDS:
                checked_at = self.ticked_at
            try:
                seconds = dispatch_slices(
                    self._runtime, self._publisher, check_blocked=check_blocked
                )
                self._memory_recovery.stop_rereads()
                time.sleep(min(max(seconds, MIN_SLEEP_SECONDS), MAX_SLEEP_SECONDS))
            except Exception as error:
                log_error(error)
                if is_out_of_memory(find_redis_error(error) or error):
                    self._memory_recovery.start_rereads()
                time.sleep(ERROR_SLEEP_SECONDS)
