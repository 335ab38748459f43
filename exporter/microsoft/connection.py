"""urllib3 connections that can be canceled, and that verify certificates as curl does."""

import socket
import ssl
from typing import Any

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection

from exporter.microsoft.cancellation import current_cancellation
from exporter.microsoft.errors import AccessDeniedError


class _CancellableConnection(HTTPConnection):
    def _new_conn(self) -> socket.socket:
        # Registered here, a new socket is also cancellable during CONNECT and the TLS handshake.
        self.sock = new_socket = super()._new_conn()
        self._register_socket()
        return new_socket

    def request(self, *args: Any, **options: Any) -> None:
        self._register_socket()
        super().request(*args, **options)

    def _register_socket(self) -> None:
        if self.sock and (cancellation := current_cancellation.get()):
            cancellation.register_socket(self.sock.fileno())


class _TlsConnection(_CancellableConnection, HTTPSConnection):
    def __init__(self, *, ca_certs: str | None, ca_cert_dir: str | None, **options: Any) -> None:
        super().__init__(**options)
        self._ca_file, self._ca_directory = ca_certs, ca_cert_dir

    def connect(self) -> None:
        # Created per connection, so that a replaced CA file needs no restart.
        self.ssl_context = _create_ssl_context(self._ca_file, self._ca_directory)
        if self.proxy_config:
            self.proxy_config = self.proxy_config._replace(ssl_context=self.ssl_context)
        super().connect()


class _CancellablePool(HTTPConnectionPool):
    ConnectionCls: type[Any] = _CancellableConnection

    def _put_conn(self, conn: Any) -> None:
        # Once the connection is in the pool, another request may own it.
        if cancellation := current_cancellation.get():
            cancellation.unregister_socket()
        super()._put_conn(conn)


class _TlsPool(_CancellablePool, HTTPSConnectionPool):
    ConnectionCls = _TlsConnection


POOL_CLASSES = {"http": _CancellablePool, "https": _TlsPool}


def _create_ssl_context(ca_file: str | None, ca_directory: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file, capath=ca_directory)
    except ssl.SSLError:
        raise AccessDeniedError(
            f"the CA file {ca_file} is not valid PEM. ca_bundle must be a PEM file: ASCII text "
            "with -----BEGIN CERTIFICATE----- blocks, not DER, P7B, PFX or UTF-16"
        ) from None
    except OSError as error:
        raise AccessDeniedError(f"the CA file {ca_file} cannot be read: {error.strerror}") from None
    # Strict mode rejects CAs without the RFC 5280 extensions, which many inspecting proxies omit.
    # The chain, the validity period and the host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
