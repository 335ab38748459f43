"""HTTPS with a thread for each connection, and the transport-level faults."""

import json
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import trustme
from isal import igzip

from .bulk import BulkApi
from .hec import EventCollector
from .model import Destination, Fault, Options, Request, Response
from .receiver import Receiver

DESTINATION_TYPES: dict[str, type[Destination]] = {
    "splunk_hec": EventCollector,
    "elasticsearch": BulkApi,
    "http": Receiver,
}


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, output_type: str, options: Options, ca_bundle: Path) -> None:
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        certificate_authority = trustme.CA()
        ca_bundle.write_bytes(certificate_authority.cert_pem.bytes())
        self._tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate_authority.issue_cert("127.0.0.1").configure_cert(self._tls_context)
        self.lock = threading.Lock()
        self._destination_type = DESTINATION_TYPES[output_type]
        self._reset_state(options)

    def _reset_state(self, options: Options) -> None:
        self.options = options
        self.destination = self._destination_type(options)
        self.faults: list[Fault] = []
        self.requests: list[Request] = []

    def finish_request(self, request: Any, client_address: Any) -> None:
        # Tests deliberately disconnect, kill clients and reject the certificate.
        with suppress(OSError), self._tls_context.wrap_socket(request, server_side=True) as socket:
            super().finish_request(socket, client_address)

    def execute_command(self, command: str, argument: Any) -> object:
        with self.lock:
            match command:
                case "reset_state":
                    self._reset_state(argument)
                case "set_options":
                    vars(self.options).update(argument)
                case "inject_fault":
                    self.faults.append(argument)
                case "clear_faults":
                    self.faults.clear()
                case "list_requests":
                    return list(self.requests)
                case _:
                    return getattr(self.destination, command)()
        return None

    def process_message(self, request: Request) -> tuple[Response | None, Fault | None]:
        """Return the response, or None to disconnect, and the fault that applied."""
        with self.lock:
            if self.options.keep_records:
                self.requests.append(request)
            fault = next((f for f in self.faults if f.count != 0 and f.path in request.path), None)
            if fault and fault.count:
                fault.count -= 1
            if fault and fault.kind == "reset":
                return None, fault
            if fault and fault.body is not None:
                return Response(fault.status, fault.body), fault
            is_protocol_fault = fault and fault.kind in {"reply", "item", "lost_events"}
            response = self.destination.handle_request(
                request, fault if is_protocol_fault else None
            )
            return None if fault and fault.kind == "lost_reply" else response, fault


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        response = fault = None
        if len(body) == length:
            if headers.get("content-encoding") == "gzip":
                body = igzip.decompress(body)  # type: ignore[no-untyped-call]
            url = urlsplit(self.path)
            request = Request(self.command, url.path, dict(parse_qsl(url.query)), headers, body)
            response, fault = self.server.process_message(request)
        time.sleep(self.server.options.latency_seconds + (fault.delay_seconds if fault else 0))
        if response:
            self._write_response(response, fault.headers if fault else {})
        else:
            self.close_connection = True

    def do_GET(self) -> None:
        self.do_POST()

    def _write_response(self, response: Response, extra_headers: dict[str, str]) -> None:
        document = response.document
        body = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.send_response(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        for name, value in (headers | dict(response.headers) | extra_headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args: Any, **kwargs: Any) -> None:
        """Disable logging to stderr; `Server` has the request log."""
