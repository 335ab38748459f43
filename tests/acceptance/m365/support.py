"""Runs one Microsoft 365 feed in the test's process, against the emulator and a real Redis."""

import time
import uuid
from functools import cached_property

from exporter.pipeline.inline import InlinePublisher
from exporter.pipeline.recovery import FeedMonitor
from exporter.pipeline.runtime import Runtime
from exporter.settings import load_settings
from tests.deployment import QUEUE_KEY

SOURCE = "m365_exchange"
FEED_QUEUE_KEY = f"{QUEUE_KEY}:{SOURCE}"


class InlineFeed:
    """The ledger is created by the first read, with `settings` as they are then."""

    def __init__(self, deployment):
        self.deployment, self.graph = deployment, deployment.graph
        self.now = int(time.time())
        self.tenant = str(uuid.uuid4())
        self.selector = {"tenant": self.tenant, "source": SOURCE}
        self.graph.add_tenant(self.tenant)
        self.settings = {"tenant": self.tenant, "sources": SOURCE, "start_from": "1h"}

    @cached_property
    def runtime(self):
        config_path = self.deployment.write_config(**self.settings)
        runtime = Runtime(load_settings({"app_config": config_path}))
        FeedMonitor(runtime).sync_feeds()
        return runtime

    @property
    def id(self):
        return self.runtime.feeds[0].config.id

    def close_connections(self):
        if "runtime" in vars(self):
            self.runtime.close_idle_connections()

    def add_blob(self, age_seconds, records=1, **options):
        return self.graph.add_blob(self.now - age_seconds, records, **self.selector, **options)

    def add_traffic(self, age_seconds, seconds, rate, **options):
        start = self.now - age_seconds
        self.graph.add_traffic(start, start + seconds, rate, **self.selector, **options)

    def set_subscription(self, state, **options):
        self.graph.set_subscription(state, **self.selector, **options)

    def read_due_slices(self):
        """Read until no slice is due, and return the `FeedStatus`."""
        runtime = self.runtime
        runtime.ledger.send_heartbeat(["graph.map", "graph.fetch", "graph.store"], 30)
        runtime.registry.advance_watermarks()
        InlinePublisher(runtime).drain_feeds(runtime.scripts.list_feed_ids())
        return self.get_status()

    def read_until(self, condition):
        """Read until `condition(status)` is true, and return that status."""

        def read_and_test():
            status = self.read_due_slices()
            return condition(status) and status

        return self.deployment.wait_until(read_and_test, timeout=30)

    def retry_failed_slices(self):
        self.deployment.admin.retry_ranges([self.id])
        return self.read_due_slices()

    def get_status(self):
        return next(f for f in self.deployment.get_status().feeds if f.config.id == self.id)

    def get_requests(self, endpoint=None):
        return self.graph.get_requests(tenant=self.tenant, endpoint=endpoint)

    def read_records(self, key=FEED_QUEUE_KEY):
        return self.deployment.read_records(key)

    def assert_delivered_once(self):
        return self.deployment.assert_delivered_once(self.read_records(), **self.selector)

    def run_cli(self, *arguments):
        return self.deployment.run_cli(*arguments, **self.settings)
