"""The log queue. It stores digests only after the write, so a crash repeats and never loses."""

import logging
from contextlib import nullcontext

from exporter.ledger.models import AppendResult, Lease, StagedPage
from exporter.ledger.page_store import MARK_ONLY_LUA
from exporter.queues.base import QueueNotReadableError, RecordQueue
from exporter.queues.log_handler import LineHandler, wrap_handler
from exporter.queues.log_lock import lock_feed_log

log = logging.getLogger("exporter.records")


class LogQueue(RecordQueue):
    def append_page(self, lease: Lease | None, staged_page: StagedPage) -> AppendResult:
        result = AppendResult.APPENDED
        for number in staged_page.batch_numbers:
            batch = staged_page.select_batches(number, number)
            result = max(result, self._append_batch(lease, batch))
            if result == AppendResult.BLOCKED:
                break
        return result

    def read_newest(self, count: int) -> list[bytes]:
        raise QueueNotReadableError(
            "records go to the worker's log (queue_backend is log), so Redis has none to show"
        )

    def describe_destination(self) -> str:
        return "the log"

    def _append_batch(self, lease: Lease | None, batch: StagedPage) -> AppendResult:
        # A direct call has no lease and stores no digest, so it needs no lock.
        lock = lock_feed_log(self.page_store.scripts, lease) if lease else nullcontext(True)
        with lock as can_write:
            records = self.page_store.read_new_records(
                lease, batch, batch.first_batch, should_renew=can_write
            )
            if records is None:
                return AppendResult.LOST
            if not can_write:
                return AppendResult.BLOCKED
            _write_records(records)
            return self.page_store.append_batches(lease, batch, self.config, MARK_ONLY_LUA)


def _write_records(records: list[bytes]) -> None:
    """Log each record at INFO, whatever the logger's level. Raises `OSError` if that fails.

    `Logger.info` is no alternative: it reports neither a failed write nor a missing handler.
    """
    if not (handlers := _find_handlers()):
        raise OSError(
            f"the log cannot be written: no handler accepts INFO from the logger {log.name}; "
            "add one, for example with logging.basicConfig(), or set queue_backend to redis"
        )
    for record in records:
        text = record.decode(errors="backslashreplace")
        log_record = log.makeRecord(log.name, logging.INFO, __file__, 0, "%s", (text,), None)
        for handler in handlers:
            try:
                if isinstance(handler, LineHandler):
                    handler.write_record(log_record)
                else:
                    handler.handle(log_record)
            except (OSError, ValueError) as error:  # A closed stream raises ValueError.
                raise OSError(f"the log cannot be written: {error}") from None


def _find_handlers() -> list[logging.Handler]:
    """Return the handlers that an INFO record of `log` propagates to."""
    handlers: list[logging.Handler] = []
    logger: logging.Logger | None = log
    while logger:
        handlers += logger.handlers
        logger = logger.parent if logger.propagate else None
    return [
        wrap_handler(handler)
        for handler in handlers
        if handler.level <= logging.INFO and not isinstance(handler, logging.NullHandler)
    ]
