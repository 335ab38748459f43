import os

import pytest

from exporter.emulator import Emulator
from exporter.microsoft.session import HttpSession


@pytest.fixture(autouse=True)
def _clear_network_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("IDENTITY_", "REQUESTS_CA_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="package")
def shared_graph():
    with Emulator() as emulator:
        emulator.set_options(enforce_quota=False)
        yield emulator


@pytest.fixture
def graph(shared_graph):
    """An emulator without faults or logged requests. Change only tenants that the test adds."""
    shared_graph.clear_faults()
    shared_graph.clear_requests()
    return shared_graph


@pytest.fixture
def session(graph):
    with HttpSession(20, graph.ca_bundle) as http_session:
        yield http_session
