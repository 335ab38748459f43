"""The HTTP server of a worker's `/metrics` and `/healthz`."""

import socket
import threading
from collections.abc import Callable, Iterable
from wsgiref.simple_server import WSGIRequestHandler
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import CollectorRegistry

from exporter.ledger.scripts import create_script_runner
from exporter.monitoring.metrics import LedgerCollector
from exporter.settings import Settings, SettingsError

SHUTDOWN_POLL_SECONDS = 60
"""The server runs until the process exits, so it need not poll for a shutdown often."""


class MetricsServer:
    """Binds `metrics_port` when created, so that a port in use stops the worker at startup.

    Does nothing if `metrics_port` is not set. `/healthz` returns 503 unless `is_healthy()`.
    """

    def __init__(self, settings: Settings, is_healthy: Callable[[], bool]) -> None:
        self._http_server = None
        if settings.metrics_port:
            self._http_server = _bind_server(settings, settings.metrics_port)
            self._http_server.set_app(_build_application(settings, is_healthy))

    def start_serving(self) -> None:
        if self._http_server:
            threading.Thread(
                target=self._http_server.serve_forever, args=[SHUTDOWN_POLL_SECONDS], daemon=True
            ).start()


class _SilentRequestHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:  # noqa: A002  Inherited name.
        """Disable the access log, which probes and scrapes would fill."""


def _bind_server(settings: Settings, port: int) -> ThreadingWSGIServer:
    host = settings.metrics_host

    class HttpServer(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        return HttpServer((host, port), _SilentRequestHandler)
    except OSError as error:
        raise SettingsError(
            f"metrics_port ({port} from {settings.get_value_source('metrics_port')}) must be free "
            f"on metrics_host {host}: {error.strerror}"
        ) from None


def _build_application(settings: Settings, is_healthy: Callable[[], bool]) -> WSGIApplication:
    registry = CollectorRegistry()
    registry.register(LedgerCollector(create_script_runner(settings)))
    serve_metrics = make_wsgi_app(registry)

    def handle_request(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        match request["PATH_INFO"]:
            case "/metrics":
                return list(serve_metrics(request, start_response))
            case "/healthz":
                status = "200 OK" if is_healthy() else "503 Service Unavailable"
            case _:
                status = "404 Not Found"
        start_response(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]

    return handle_request
