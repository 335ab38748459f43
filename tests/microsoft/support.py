"""Builders and loopback servers for the tests of `exporter.microsoft`."""

import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from exporter.emulator import CLIENT_ID, CLIENT_SECRET, TENANT
from exporter.microsoft.api_client import ApiClient
from exporter.microsoft.errors import AccessDeniedError
from exporter.microsoft.tenant import Tenant

PERMISSION = "Example.Read.All"


def add_tenant(graph, **app_fields):
    tenant_id = str(uuid.uuid4())
    graph.add_tenant(tenant_id, **app_fields)
    return tenant_id


def create_client(graph, session, tenant_id=TENANT, **credential):
    """`credential` is one credential setting and its value. It defaults to the client secret."""
    [(kind, value)] = (credential or {"client_secret": CLIENT_SECRET}).items()
    endpoints = graph.api_url, graph.login_url, graph.management_url
    tenant = Tenant(tenant_id, tenant_id, "global", *endpoints, CLIENT_ID, kind, value)
    return ApiClient(tenant, session)


def get_page(client, path="auditLogs/signIns"):
    return client.get_response(f"{client.tenant.api_url}/v1.0/{path}?$top=1", PERMISSION)


def get_error(client, error_class=AccessDeniedError, **page_options):
    with pytest.raises(error_class) as raised:
        get_page(client, **page_options)
    return raised.value


def set_identity_environment(monkeypatch, graph, endpoint=None):
    """Set both variables: with one missing, MSAL would call the real metadata address."""
    for name, value in graph.get_identity_environment().items():
        monkeypatch.setenv(name, value)
    if endpoint:
        monkeypatch.setenv("IDENTITY_ENDPOINT", endpoint)


@contextmanager
def run_server(handle_request, ssl_context=None):
    """Serve GET and CONNECT on loopback with `handle_request(handler)`, and yield the port."""

    class Handler(BaseHTTPRequestHandler):
        do_GET = do_CONNECT = handle_request  # noqa: N815

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def send_response(handler, body=b"", status_code=200):
    handler.send_response(status_code)
    handler.end_headers()
    handler.wfile.write(body)
