import pytest

from exporter.emulator import Emulator
from tests.emulator.client import create_authenticated_client


@pytest.fixture
def graph():
    with Emulator() as emulator:
        yield emulator


@pytest.fixture
def client(graph):
    return create_authenticated_client(graph.get_settings())
