"""The other tenants of a chaos run: 200 quiet feeds that share one app's quota."""

from exporter.pipeline.feeds import build_source_suffix
from tests.deployment import QUEUE_KEY

TENANT_COUNT = 50
SOURCES = [
    "signins_noninteractive",
    "signins_service_principal",
    "directory_audits",
    "provisioning",
]
TIME_SCALE = 4
SETTINGS = {
    "rate_limit": f"5/{10 / TIME_SCALE}s",
    "stream_frame": 5,
    "page_size": 400,
    "rereads": "4s,10s,30s",
}
"""Live reads take 40% of the app's quota, and re-reads the rest.

With a last re-read within one period, each live read would also be a last read, and verify its end.
That needs more than the quota.
"""
TRAFFIC = {"rate": 0.5, "record_size": 400, "late_fraction": 0.15, "late_seconds": 7}


class AuditingFleet:
    """Nothing consumes its lists, which stay below `max_queue_length`."""

    def __init__(self, deployment, random):
        self.deployment = deployment
        self.random = random
        self.tenant_ids = {f"t{index}": f"t{index}.example" for index in range(TENANT_COUNT)}
        self.feed_count = TENANT_COUNT * len(SOURCES)
        for tenant_id in self.tenant_ids.values():
            deployment.graph.add_tenant(tenant_id, client_id="fleet")
        deployment.graph.set_options(enforce_quota=True, time_scale=TIME_SCALE)
        deployment.settings |= SETTINGS
        deployment.settings["tenants"] = [
            {"name": name, "tenant": tenant_id, "client_id": "fleet", "sources": SOURCES}
            for name, tenant_id in self.tenant_ids.items()
        ]

    def list_feeds(self):
        feeds = self.deployment.get_status().feeds
        return [feed for feed in feeds if feed.config.tenant_name in self.tenant_ids]

    def start_traffic(self):
        self.deployment.wait_until(lambda: len(self.list_feeds()) == self.feed_count)
        for feed in self.list_feeds():
            start = feed.snapshot.state.watermark
            self.deployment.graph.add_traffic(start, None, **_build_selector(feed), **TRAFFIC)

    def audit_feed(self, feed, until=None):
        config = feed.config
        key = f"{QUEUE_KEY}:{config.tenant_name}{build_source_suffix(config.source_name)}"
        records = self.deployment.read_records(key)
        return self.deployment.graph.audit_records(records, 0, until, **_build_selector(feed))

    def verify_status(self):
        """Assert that a few random `ok` feeds have each record before their `final_until`."""
        feeds = [feed for feed in self.list_feeds() if feed.health.state == "ok"]
        for feed in self.random.sample(feeds, min(len(feeds), 3)):
            audit = self.audit_feed(feed, feed.final_until)
            assert not audit.missing, f"{feed.config.name} is `ok`, but {audit}"

    def is_final(self, until):
        feeds = self.list_feeds()
        return len(feeds) == self.feed_count and all(feed.final_until >= until for feed in feeds)

    def verify_outcome(self, has_lost_data):
        for feed in self.list_feeds():
            audit = self.audit_feed(feed)
            details = feed.config.name, audit, feed.gaps
            assert audit.expected, details
            assert not audit.missing, details
            assert not audit.unexpected, details
            assert not feed.gaps, details
            assert has_lost_data or not audit.repeated, details


def _build_selector(feed):
    return {"tenant": feed.config.tenant_id, "source": feed.config.source_name}
