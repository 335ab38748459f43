import pytest

from exporter.emulator.local import PrivateRedis
from exporter.redis.connection import create_client
from exporter.settings.redis_address import parse_redis_address


@pytest.fixture
def server(tmp_path):
    """A Redis server that one test may reconfigure."""
    with PrivateRedis(tmp_path) as server:
        yield server


@pytest.fixture
def client(server):
    return create_client(parse_redis_address(server.url))
