import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event

import pytest

from exporter.emulator import Emulator
from exporter.emulator.local import wait_until
from exporter.microsoft.cancellation import Cancellation
from exporter.microsoft.discovery import resolve_tenant_guid
from exporter.microsoft.errors import RequestCanceledError
from exporter.microsoft.session import HttpSession
from tests.microsoft.support import create_client, get_page

CANCEL_TIMEOUT = 5
"""Far below the session's timeout, which would also end the request."""


def assert_cancel_closes_connection(graph, session, fault, endpoint):
    client = create_client(graph, session)
    if endpoint == "graph":
        get_page(client)  # The canceled request then reuses a pooled connection.
    graph.clear_requests()
    graph.inject_fault(fault, endpoint=endpoint, count=1)
    cancellation = Cancellation()

    def find_stalled_requests():
        requests = graph.get_requests(login=endpoint != "graph")
        return [request for request in requests if request.fault]

    with ThreadPoolExecutor() as executor:
        future = executor.submit(cancellation.run_cancellable, partial(get_page, client))
        [request] = wait_until(find_stalled_requests)
        cancellation.cancel_request()
        assert isinstance(future.exception(CANCEL_TIMEOUT), RequestCanceledError)
    wait_until(lambda: request.connection_id not in graph.get_open_connection_ids(), CANCEL_TIMEOUT)
    get_page(client)


STALLS = [("stall", "graph"), ("stall_body", "graph"), ("stall", "token")]


@pytest.mark.parametrize(("fault", "endpoint"), STALLS)
def test_cancel_ends_blocked_read_in_thread(graph, session, fault, endpoint):
    assert_cancel_closes_connection(graph, session, fault, endpoint)


def assert_all_stalls_are_cancellable():
    with Emulator() as graph, HttpSession(20, graph.ca_bundle) as session:
        graph.set_options(enforce_quota=False)
        for fault, endpoint in STALLS:
            assert_cancel_closes_connection(graph, session, fault, endpoint)


def test_cancel_ends_blocked_read_in_greenlet():
    script = (
        "from gevent import monkey; monkey.patch_all()\n"
        f"from {__name__} import assert_all_stalls_are_cancellable\n"
        "assert_all_stalls_are_cancellable()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("uses_proxy", [False, True])
def test_cancel_ends_blocked_handshake(session, monkeypatch, uses_proxy):
    cancellation = Cancellation()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as executor:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        if uses_proxy:
            monkeypatch.setenv("https_proxy", address)
        resolve_guid = partial(resolve_tenant_guid, session, f"https://{address}", "a.example")
        future = executor.submit(cancellation.run_cancellable, resolve_guid)
        with listener.accept()[0] as connection:
            assert connection.recv(1)
            cancellation.cancel_request()
            assert isinstance(future.exception(CANCEL_TIMEOUT), RequestCanceledError)


def test_cancel_does_not_affect_pooled_connection(graph, session):
    client, cancellation = create_client(graph, session), Cancellation()
    has_response, may_return = Event(), Event()

    def get_page_and_block():
        get_page(client)
        has_response.set()
        may_return.wait(30)

    with ThreadPoolExecutor() as executor:
        executor.submit(cancellation.run_cancellable, get_page_and_block)
        assert has_response.wait(30)
        cancellation.cancel_request()
        may_return.set()
    get_page(client)
    first_request, second_request = graph.get_requests()
    assert first_request.connection_id == second_request.connection_id


def test_no_request_is_sent_after_cancel(graph, session):
    cancellation = Cancellation()
    cancellation.cancel_request()
    with pytest.raises(RequestCanceledError):
        cancellation.run_cancellable(partial(get_page, create_client(graph, session)))
    assert not graph.get_requests(login=True)


def test_canceled_authentication_does_not_fail_waiting_caller(graph, session):
    graph.inject_fault("stall", endpoint="token", count=1)
    provider, cancellation = create_client(graph, session).token_provider, Cancellation()
    with ThreadPoolExecutor() as executor:
        executor.submit(cancellation.run_cancellable, provider.get_token)
        wait_until(lambda: any(request.fault for request in graph.get_requests(login=True)))
        waiter = executor.submit(provider.get_token)
        wait_until(waiter.running)
        cancellation.cancel_request()
        assert waiter.result(CANCEL_TIMEOUT)
