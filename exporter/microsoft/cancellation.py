"""Ends a blocked HTTP request from another thread or greenlet."""

import os
import socket
import threading
from _socket import socket as native_socket
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

from exporter.microsoft.errors import RequestCanceledError, ServiceError

current_cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


class Cancellation:
    """Cancels the `HttpSession` requests of one function call. A cancellation is permanent.

    A DNS lookup or TCP connect in progress is not interrupted: the call fails when it completes or
    times out, before any byte is sent.
    """

    def __init__(self) -> None:
        self.is_canceled = False
        self._lock = threading.Lock()
        self._socket: native_socket | None = None

    def run_cancellable[T](self, function: Callable[[], T]) -> T:
        """Return `function()`. Raises `RequestCanceledError` after `cancel_request`."""
        try:
            with current_cancellation.set(self):
                result = function()
        except ServiceError:
            self.raise_if_canceled()
            raise
        finally:
            self.unregister_socket()
        self.raise_if_canceled()  # Without a Content-Length, a truncated body raises no error.
        return result

    def cancel_request(self) -> None:
        """Shut down the socket of the request in progress, and fail any later request."""
        with self._lock:
            self.is_canceled = True
            if self._socket:
                # With SHUT_RDWR, OpenSSL's alert fails with EPIPE, and under gevent that error is
                # raised by the thread's next TLS read. The woken request closes the connection.
                with suppress(OSError):  # The peer has already disconnected.
                    self._socket.shutdown(socket.SHUT_RD)

    def raise_if_canceled(self) -> None:
        if self.is_canceled:
            raise RequestCanceledError("the request was canceled") from None

    def register_socket(self, file_descriptor: int) -> None:
        """Make `file_descriptor` the socket that `cancel_request` shuts down."""
        self.unregister_socket()
        with self._lock:
            self.raise_if_canceled()
            # A duplicate stays valid while the connection wraps its socket in TLS or closes it, so
            # a reused descriptor number is never shut down. A native socket needs no gevent hub.
            self._socket = native_socket(fileno=os.dup(file_descriptor))

    def unregister_socket(self) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()
                self._socket = None
