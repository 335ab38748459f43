import pytest

from tests.acceptance.m365.support import InlineFeed
from tests.deployment import Deployment

DEFAULT_OPTIONS = {
    "listing_page_size": 100,
    "subscription_lookback_seconds": 0,
    "subscription_start_interval_seconds": 900,
    "enabled_subscription_status": "enabled",
    "window_dependent_blobs": True,
}


@pytest.fixture(scope="package")
def shared_deployment(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("m365")) as deployment:
        yield deployment


@pytest.fixture
def feed(shared_deployment):
    """An `InlineFeed` of a new tenant, on an empty Redis and an emulator without faults."""
    shared_deployment.redis.flushall()
    shared_deployment.graph.clear_faults()
    shared_deployment.graph.clear_requests()
    shared_deployment.graph.set_options(**DEFAULT_OPTIONS)
    inline_feed = InlineFeed(shared_deployment)
    yield inline_feed
    inline_feed.close_connections()
