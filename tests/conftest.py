import os

import pytest
import redis

from exporter.emulator.local import PrivateRedis

pytest.register_assert_rewrite("tests.deployment")


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GRAPH_", "CELERY_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def deployment(tmp_path):
    """A deployment whose emulator and Redis are running. The test starts workers and beat."""
    from tests.deployment import Deployment  # After `register_assert_rewrite`.

    with Deployment(tmp_path) as deployment:
        yield deployment
        for process in deployment.processes:  # pytest shows this if the test has failed.
            print(f"--- {process.log_path.name}\n{process.output[-4000:]}")


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    """A client of a Redis that the tests of one module share."""
    with (
        PrivateRedis(tmp_path_factory.mktemp("redis")) as server,
        redis.Redis.from_url(server.url, protocol=2) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def format_1_source_tree(tmp_path_factory):
    """A value for `Deployment.source_tree` that runs the last release with ledger format 1."""
    from tests.support import FORMAT_1_COMMIT, extract_commit

    return extract_commit(FORMAT_1_COMMIT, tmp_path_factory.mktemp("format-1"))
