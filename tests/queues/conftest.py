import pytest

from exporter.ledger.page_store import PageStore
from exporter.ledger.scripts import ScriptRunner
from tests.support import KEY_SPACE


@pytest.fixture
def page_store(shared_redis):
    """A `PageStore` on an empty database."""
    shared_redis.flushall()
    return PageStore(ScriptRunner(shared_redis, KEY_SPACE))
