"""redis-py's connections to one server, by TCP, TLS or a Unix socket."""

import ipaddress
import os
import ssl
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import redis

from exporter.redis.errors import CONNECTION_ERRORS
from exporter.redis.tls_probe import validate_scheme

NAME_MISMATCH_CODES = {62, 64}
"""OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH."""
MAX_SOCKET_PATH_BYTES = 103
"""The limit of `sun_path` on macOS. Linux allows 4 more."""


class PrimaryConnection(redis.Connection):
    """A connection that detects a wrong URL scheme, and a server that became a replica."""

    def connect_check_health(self, *args: Any, **options: Any) -> None:
        try:
            super().connect_check_health(*args, **options)
        except CONNECTION_ERRORS as error:
            if not error.status_code:  # An error reply shows that the scheme is correct.
                validate_scheme(self.host, self.port, use_tls=isinstance(self, redis.SSLConnection))
            raise

    def read_response(self, *args: Any, **options: Any) -> Any:
        try:
            return super().read_response(*args, **options)
        except redis.ReadOnlyError as error:
            # After a failover, a new connection to the same address may reach the primary.
            self.disconnect()  # type: ignore[no-untyped-call]
            raise redis.ConnectionError("the server is a read-only replica") from error


class SecurePrimaryConnection(PrimaryConnection, redis.SSLConnection):
    def __init__(self, *, cluster_names: Sequence[str] = (), **options: Any) -> None:
        """A cluster node's certificate may be for one of `cluster_names` instead of its host.

        Managed clusters announce IP addresses, and have a certificate for the name in the URL.
        """
        super().__init__(**options)
        self._cluster_names = cluster_names

    def _connect(self) -> Any:
        names = dict.fromkeys([self.host, *self._cluster_names])
        *other_names, last_name = sorted(names, key=_is_ip_address)
        for self._server_name in other_names:
            try:
                return super()._connect()  # type: ignore[no-untyped-call]
            except ssl.SSLCertVerificationError as error:
                if error.verify_code not in NAME_MISMATCH_CODES:
                    raise
        self._server_name = last_name
        return super()._connect()  # type: ignore[no-untyped-call]

    def _wrap_socket_with_ssl(self, sock: Any) -> Any:
        host, self.host = self.host, self._server_name  # redis-py verifies `host`.
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = host


class UnixSocketConnection(redis.UnixDomainSocketConnection):
    """Connects to a path of any length, through a temporary symbolic link if necessary."""

    path: str

    def _connect(self) -> Any:
        if len(os.fsencode(path := self.path)) <= MAX_SOCKET_PATH_BYTES:
            return super()._connect()  # type: ignore[no-untyped-call]
        with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # TMPDIR may be long too.
            (link := Path(directory, "socket")).symlink_to(path)
            self.path = str(link)
            try:
                return super()._connect()  # type: ignore[no-untyped-call]
            finally:
                self.path = path


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
