"""Detects a Redis URL whose scheme does not match the server's use of TLS.

Such a connection fails with a reset or a timeout, as in an outage. Only a response in the other
protocol identifies the cause. The probes send no credentials.
"""

import socket
import ssl

from exporter.redis.errors import TlsMismatchError

PROBE_TIMEOUT_SECONDS = 1


def validate_scheme(host: str, port: int, *, use_tls: bool, is_sentinel: bool = False) -> None:
    """After a failed connection, raise `TlsMismatchError` if the other protocol gets a response."""
    try:
        with socket.create_connection((host, port), PROBE_TIMEOUT_SECONDS) as connection:
            is_mismatch = _probe_plaintext(connection) if use_tls else _probe_tls(connection, host)
    except OSError:
        return
    if not is_mismatch:
        return
    if use_tls:
        problem = "does not use TLS"
        remedy = f"use {'sentinel' if is_sentinel else 'redis'}:// without ssl options"
        remedy += ", or the server's TLS port"
    else:
        problem = "requires TLS"
        remedy = "add ssl=true to the sentinel:// URL" if is_sentinel else "use rediss://"
    raise TlsMismatchError(f"Redis at {host}:{port} {problem}; {remedy}")


def _probe_plaintext(connection: socket.socket) -> bool:
    connection.sendall(b"PING\r\n")
    return connection.recv(1) in {b"+", b"-"}  # PONG, or an error reply such as NOAUTH.


def _probe_tls(connection: socket.socket, host: str) -> bool:
    try:
        ssl.create_default_context().wrap_socket(connection, server_hostname=host).close()
    except ssl.SSLError as error:
        # An untrusted certificate and a TLS alert both come from a TLS server.
        return isinstance(error, ssl.SSLCertVerificationError) or "_ALERT_" in str(error)
    return True
