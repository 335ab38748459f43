"""A log handler that writes whole lines, even when several processes share a pipe.

A pipe splits a write of more than 4 kB, and another process's output can land between the parts.
"""

import fcntl
import io
import logging
import mmap
import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler, TimedRotatingFileHandler, WatchedFileHandler
from typing import Any

ROTATING_HANDLER_TYPES = (RotatingFileHandler, TimedRotatingFileHandler)
STREAM_HANDLER_TYPES = (
    logging.StreamHandler,
    logging.FileHandler,
    WatchedFileHandler,
    *ROTATING_HANDLER_TYPES,
)

_thread_lock = threading.RLock()
"""A POSIX record lock excludes only other processes."""
_incomplete_line_inode = memoryview(mmap.mmap(-1, 8)).cast("Q")
"""The inode that has an unterminated line, or 0. Forked processes share this memory."""


def _reset_thread_lock() -> None:
    global _thread_lock
    _thread_lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_thread_lock)


class LineHandler(logging.Handler):
    """Writes to the stream of `target`, with its formatter, filters and rotation."""

    def __init__(self, target: logging.StreamHandler[Any]) -> None:
        super().__init__(target.level)
        self._target = target
        self.setFormatter(target.formatter)

    @property
    def stream(self) -> Any:
        """Celery keeps the descriptor of each handler's stream open when it detaches."""
        return self._target.stream

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.write_record(record)
        except Exception:
            self.handleError(record)

    def write_record(self, record: logging.LogRecord) -> None:
        """Write one line. Unlike `emit`, raise if the line was not written completely."""
        if not self._target.filter(record):
            return
        line = self.format(record) + self._target.terminator
        with _thread_lock:
            self._open_current_file(record)
            stream = self._target.stream
            try:
                descriptor = stream.fileno()
            except AttributeError, io.UnsupportedOperation:  # An in-memory stream.
                stream.write(line)
                stream.flush()
            else:
                stream.flush()
                _write_line(descriptor, line.encode(stream.encoding, "backslashreplace"))

    def _open_current_file(self, record: logging.LogRecord) -> None:
        target = self._target
        if isinstance(target, WatchedFileHandler):
            target.reopenIfNeeded()
        elif isinstance(target, ROTATING_HANDLER_TYPES) and target.shouldRollover(record):
            target.doRollover()
        if isinstance(target, logging.FileHandler) and target.stream is None:
            target.stream = target._open()


def wrap_handler(handler: logging.Handler) -> logging.Handler:
    """Return a `LineHandler` for a standard stream or file handler, and any other unchanged."""
    is_standard_type = type(handler) in STREAM_HANDLER_TYPES  # A subclass may override `emit`.
    if is_standard_type and isinstance(handler, logging.StreamHandler):
        return LineHandler(handler)
    return handler


def install_line_handlers(logger: logging.Logger, **_: object) -> None:
    """Make the other log lines of a worker take the same locks as the records."""
    logger.handlers = [wrap_handler(handler) for handler in logger.handlers]


def _write_line(descriptor: int, line: bytes) -> None:
    inode = os.fstat(descriptor).st_ino
    with _lock_file(descriptor):
        if _incomplete_line_inode[0] == inode:  # Its writer was killed, or its write failed.
            _write_some(descriptor, b"\n")
        _incomplete_line_inode[0] = inode
        byte_count = 0
        try:
            while byte_count < len(line):
                byte_count += _write_some(descriptor, line[byte_count:])
        except OSError:
            if byte_count == 0:
                _incomplete_line_inode[0] = 0
            raise
        _incomplete_line_inode[0] = 0


def _write_some(descriptor: int, data: bytes) -> int:
    """Write at least one byte, even to a non-blocking descriptor, and return the byte count."""
    while True:
        try:
            return os.write(descriptor, data)
        except BlockingIOError:
            select.select([], [descriptor], [])


@contextmanager
def _lock_file(descriptor: int) -> Iterator[None]:
    """Hold a POSIX record lock, which the kernel releases if the process is killed."""
    with suppress(OSError):  # Some file systems have no locks, and only Linux locks pipes.
        fcntl.lockf(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.lockf(descriptor, fcntl.LOCK_UN)
