"""One output in one process: its connection, and the limits that all of its streams share."""

import logging
import threading
import time
from concurrent.futures import Future

from exporter.microsoft.errors import sanitize_text
from exporter.outputs import create_output
from exporter.outputs.base import Batch, BatchResult, OutputError
from exporter.settings import Settings
from exporter.settings.outputs import OutputConfig

MAX_BYTES_IN_FLIGHT = 8_000_000
"""Bounds the memory of an output's batches. Two batches are in flight whatever their size."""
MIN_REDUCED_BYTES = 64_000
REDUCED_SIZE_SECONDS = 600
"""For this long after a destination refused a batch as too large, batches are smaller."""

log = logging.getLogger(__name__)


class OutputSender:
    def __init__(
        self, config: OutputConfig, settings: Settings, reload_event: threading.Event | None = None
    ) -> None:
        """`reload_event` is set when a reload replaces `settings`."""
        self.config = config
        self._reload_event = reload_event or threading.Event()
        self._output = create_output(config, settings)
        self._max_reserved_bytes = max(MAX_BYTES_IN_FLIGHT, 2 * config.batch_max_bytes)
        self._reserved_bytes = 0
        self._condition = threading.Condition()
        self._reduced_bytes, self._reduced_until = 0, 0.0
        self._logged_error_types: set[type] = set()

    @property
    def is_outdated(self) -> bool:
        """It then takes no further batch. Those in flight are awaited, so that none repeats."""
        return self._reload_event.is_set()

    @property
    def batch_max_bytes(self) -> int:
        is_reduced = time.monotonic() < self._reduced_until
        return self._reduced_bytes if is_reduced else self.config.batch_max_bytes

    def reduce_batch_size(self, refused_bytes: int) -> None:
        self._reduced_bytes = min(self.batch_max_bytes, max(refused_bytes // 2, MIN_REDUCED_BYTES))
        self._reduced_until = time.monotonic() + REDUCED_SIZE_SECONDS

    def reserve_bytes(self, byte_count: int, timeout: float) -> bool:
        """Wait for room to load a batch. Return False after `timeout` seconds without it."""

        def has_room() -> bool:
            total_bytes = self._reserved_bytes + byte_count
            return not self._reserved_bytes or total_bytes <= self._max_reserved_bytes

        with self._condition:
            if is_reserved := self._condition.wait_for(has_room, timeout):
                self._reserved_bytes += byte_count
            return is_reserved

    def release_bytes(self, byte_count: int) -> None:
        """`byte_count` is negative if a batch is larger than its reservation."""
        with self._condition:
            self._reserved_bytes -= byte_count
            self._condition.notify_all()

    def start_send(self, batch: Batch, reserved_bytes: int) -> Future[BatchResult | OutputError]:
        """Send `batch` in another thread, which releases `reserved_bytes` when it ends."""
        outcome: Future[BatchResult | OutputError] = Future()

        def send_and_release() -> None:
            try:
                outcome.set_result(self._send_batch(batch))
            finally:
                self.release_bytes(reserved_bytes)

        threading.Thread(target=send_and_release, daemon=True).start()
        return outcome

    def _send_batch(self, batch: Batch) -> BatchResult | OutputError:
        try:
            return self._output.send_batch(batch)
        except OutputError as error:
            return error.with_traceback(None)  # Its frames hold the encoded batch.
        except Exception as error:
            if type(error) not in self._logged_error_types:
                self._logged_error_types.add(type(error))
                log.exception("The output %s failed unexpectedly", self.config.name)
            return OutputError(sanitize_text(f"{type(error).__name__}; see the workers' log"))
