"""Frees memory while Redis is at `maxmemory`.

Only a last re-read deletes digests, but a full Redis refuses claims and task messages. So the last
re-reads run here, one page at a time, with scripts that may exceed the limit by that page.
"""

import threading
from functools import cached_property
from itertools import takewhile

from exporter.pipeline.inline import InlinePublisher
from exporter.pipeline.runtime import Runtime
from exporter.redis.error_log import log_error

RETRY_SECONDS = 1


class MemoryRecovery:
    def __init__(self, worker_runtime: Runtime) -> None:
        self._worker_runtime = worker_runtime
        self._thread: threading.Thread | None = None
        self._is_needed = False

    @cached_property
    def _runtime(self) -> Runtime:
        worker = self._worker_runtime
        return Runtime(
            worker.settings, worker.worker_id, is_follower=worker.is_follower, allow_oom=True
        )

    def start_rereads(self) -> None:
        """Run the last re-reads that are due, in another thread, unless that is under way."""
        self._is_needed = True
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Timer(RETRY_SECONDS, self._run_rereads)
            self._thread.daemon = True
            self._thread.start()

    def stop_rereads(self) -> None:
        """Leave the remaining feeds to the dispatcher, which Redis accepts again."""
        self._is_needed = False

    def _run_rereads(self) -> None:
        try:
            feed_ids = self._runtime.tenant_resolver.apply_aliases().keys()
            InlinePublisher(self._runtime).drain_feeds(
                takewhile(lambda _: self._is_needed, feed_ids)
            )
        except Exception as error:
            log_error(error)
