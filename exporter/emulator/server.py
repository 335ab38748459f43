"""HTTPS with a greenlet for each connection, and the transport-level faults."""

import itertools
import struct
import time
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import gevent
import trustme
from gevent import socket, ssl
from gevent.server import StreamServer

from .model import Fault, Request
from .responses import Response
from .service import Service


class Server:
    """Serves Graph and the login service on `port`, and the Management Activity API on another.

    The login service has the last of `host_names`, and the APIs have the first.
    """

    def __init__(
        self,
        host: str,
        port: int,
        management_port: int,
        host_names: list[str],
        *,
        log_requests: bool,
    ) -> None:
        self._certificate_authority = trustme.CA()
        self._tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._certificate_authority.issue_cert(*host_names).configure_cert(self._tls_context)
        self._connection_ids = itertools.count(1)
        listener = StreamServer((host, port), backlog=2048, handle=self._serve_connection)
        management_listener = StreamServer(
            (host, management_port),
            backlog=2048,
            handle=partial(self._serve_connection, is_management=True),
        )
        listener.start()
        management_listener.start()
        self.api_url = f"https://{host_names[0]}:{listener.server_port}"
        self.login_url = f"https://{host_names[-1]}:{listener.server_port}"
        self.management_url = f"https://{host_names[0]}:{management_listener.server_port}"
        self.service = Service(self.api_url, self.management_url, log_requests=log_requests)

    def write_ca_bundle(self, directory: Path) -> Path:
        """Write ca.pem atomically, so that other processes can wait for it to exist."""
        directory.mkdir(parents=True, exist_ok=True)
        temporary_path = directory / "ca.new"
        temporary_path.write_bytes(self._certificate_authority.cert_pem.bytes())
        return temporary_path.replace(directory / "ca.pem")

    def _serve_connection(
        self, tcp_socket: socket.socket, address: Any, *, is_management: bool = False
    ) -> None:
        # Tests deliberately disconnect, kill clients and reject the certificate.
        with suppress(OSError):
            tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._tls_context.wrap_socket(tcp_socket, server_side=True) as tls_socket:
                connection_id = next(self._connection_ids)
                self.service.connection_descriptors[connection_id] = tls_socket.fileno()
                try:
                    _RequestHandler(tls_socket, address, self.service, connection_id, is_management)
                finally:
                    del self.service.connection_descriptors[connection_id]


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(
        self,
        tls_socket: Any,
        address: Any,
        service: Service,
        connection_id: int,
        is_management: bool,
    ) -> None:
        self._is_management = is_management
        self._service, self._connection_id = service, connection_id
        super().__init__(tls_socket, address, None)  # type: ignore[arg-type]

    def do_GET(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(time.time(), self._connection_id, self.path, headers)
        body = self.rfile.read(int(headers.get("content-length", 0)))
        response, fault = self._service.handle_request(
            self.command, request, body, is_management=self._is_management
        )
        if fault and fault.kind == "stall":
            gevent.sleep(fault.delay_seconds)
        request.status, request.response_time = response.status, time.time()
        self._write_response(response, fault)

    def do_POST(self) -> None:
        self.do_GET()

    def _write_response(self, response: Response, fault: Fault | None) -> None:
        if fault and fault.kind == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return
        if fault and fault.kind == "truncated_json":
            response.body = response.body[: len(response.body) // 2]
        self.send_response_only(response.status)
        default_headers = {
            "Date": self.date_time_string(time.time() + self._service.options.date_offset_seconds),
            "Content-Type": "application/json; charset=utf-8",
            "Content-Length": str(len(response.body)),
        }
        for name, value in (default_headers | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        midpoint = len(response.body) // 2
        match fault:
            case Fault(kind="truncated_body"):
                self.wfile.write(response.body[:midpoint])
                self.close_connection = True
            case Fault(kind="stall_body"):
                self.wfile.write(response.body[:midpoint])
                gevent.sleep(fault.delay_seconds)
                self.wfile.write(response.body[midpoint:])
            case Fault(kind="slow_body"):
                for position in range(len(response.body)):
                    self.wfile.write(response.body[position : position + 1])
                    gevent.sleep(fault.delay_seconds)
            case _ if response.body:
                self.wfile.write(response.body)

    def log_message(self, *args: Any, **kwargs: Any) -> None:
        """Disable logging to stderr; `Service` has the request log."""
