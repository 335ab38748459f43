"""The consumer of a chaos run. It checks the status against the records that have arrived."""

from exporter.pipeline.feeds import build_source_suffix
from tests.deployment import QUEUE_KEY


class AuditingConsumer:
    def __init__(self, deployment, source="signins"):
        self.deployment = deployment
        self.source = source
        self.queue_key = QUEUE_KEY + build_source_suffix(source)
        self.records = []
        self.repeatable_indexes = set()
        """The `records` that were consumed from a primary whose last writes were then lost."""
        self.ok_status_count = 0
        self.verified_until = 0
        """Each record before this second was found in `records` or in the queue."""

    def get_redis_key(self):
        return self.deployment.keys.get_queue_key(self.queue_key)

    def consume_records(self):
        """Never call this while Redis is being killed: a lost reply would lose its records."""
        self.records += self.deployment.redis.lpop(self.get_redis_key(), 10_000) or []

    def read_arrived_records(self):
        """Return the records by the name of their destination."""
        return {"list": self.records + self.deployment.read_records(self.queue_key)}

    def exclude_repeatable(self, records):
        return [each for index, each in enumerate(records) if index not in self.repeatable_indexes]

    def may_repeat(self, name, has_lost_data, has_lost_writes):
        return has_lost_data

    def flush_redis(self):
        """Run FLUSHALL, and return the unconsumed records that it deleted."""
        return (
            self.deployment.redis.pipeline()
            .lrange(self.get_redis_key(), 0, -1)
            .flushall()
            .execute()[0]
        )

    def verify_status(self):
        """Assert that, if the feed is `ok`, each record before `final_until` has arrived."""
        for feed in self.deployment.get_status().feeds:
            if feed.config.source_name != self.source or feed.health.state != "ok":
                continue
            self.ok_status_count += 1
            if feed.final_until > self.verified_until:
                graph, until = self.deployment.graph, feed.final_until
                for name, records in self.read_arrived_records().items():
                    audit = graph.audit_records(
                        records, self.verified_until, until, source=self.source
                    )
                    assert not audit.missing, f"`ok` with final_until {until}, but {name}: {audit}"
                self.verified_until = feed.final_until
