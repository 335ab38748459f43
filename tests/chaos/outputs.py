"""The outputs of a chaos run: their destinations, the faults of those, and what they hold."""

from contextlib import contextmanager
from functools import partial

from exporter.emulator.destinations import DestinationEmulator
from exporter.ledger.dead_letters import DeadLetterAdmin, DeadLetterQueue
from tests.chaos.consumer import AuditingConsumer
from tests.destinations import build_output_entries, read_destination

FAULTS = (
    *({"status": status} for status in (401, 403, 429, 500, 503)),
    {"kind": "reset"},
    {"kind": "lost_reply"},
    {"kind": "stall", "delay_seconds": 3},
    {"status": 413, "count": 1},
)
FAULTS_BY_TYPE = {
    "splunk_hec": (*FAULTS, {"kind": "lost_events"}),
    "elasticsearch": (*FAULTS, {"kind": "item", "status": 429, "stored_count": 2}),
}


class AuditingOutputs(AuditingConsumer):
    """Every worker forwards, so the faults of the workers kill and suspend forwarders."""

    def __init__(self, deployment, random):
        super().__init__(deployment)
        self.random = random
        self.mount_point = deployment.directory / "archive"
        self.volume = deployment.directory / "volume"
        self.volume.mkdir()
        self.mount_point.symlink_to(self.volume)
        self.emulators = {
            name: deployment.enter_context(DestinationEmulator(name, use_acks=True))
            for name in FAULTS_BY_TYPE
        }
        deployment.settings["outputs"] = [
            entry
            | {"batch_max_bytes": 30_000}
            | ({"ack_timeout": 2} if entry["type"] == "splunk_hec" else {})
            for entry in build_output_entries(file=self.mount_point, **self.emulators)
        ]

    def consume_records(self):
        """Retry the dead letters, as an operator would."""
        admin = DeadLetterAdmin(self.deployment.scripts)
        for feed in self.deployment.get_status().feeds:
            for name, state, _ in feed.outputs:
                if state.dead_letter_count and not self.emulators[name].options.rejection_marker:
                    admin.retry_dead_letters(DeadLetterQueue(feed.config, name, 0))

    def read_arrived_records(self):
        """The last is the one that the run's summary shows."""
        destinations = self.emulators | {"file": self.volume}
        return {name: read_destination(each) for name, each in destinations.items()}

    def may_repeat(self, name, has_lost_data, has_lost_writes):
        return name == "splunk_hec" or (name == "file" and (has_lost_data or has_lost_writes))

    def flush_redis(self):
        entries, _ = (
            self.deployment.redis.pipeline().xrange(self.get_redis_key()).flushall().execute()
        )
        return [fields[b"body"] for _, fields in entries]

    def group_faults_by_component(self):
        faults = self.break_destination, self.reject_records
        return {"file": {"unmount_volume": self.unmount_volume}} | {
            name: {fault.__name__: partial(fault, emulator) for fault in faults}
            for name, emulator in self.emulators.items()
        }

    @contextmanager
    def break_destination(self, emulator):
        fields = self.random.choice(FAULTS_BY_TYPE[emulator.output_type])
        emulator.inject_fault(**{"count": None} | fields)
        yield str(fields)
        emulator.clear_faults()

    @contextmanager
    def reject_records(self, emulator):
        emulator.reject_records(b'{"id":"%x' % self.random.randrange(16))
        yield
        emulator.reject_records(None)

    @contextmanager
    def unmount_volume(self):
        self._replace_link("missing/volume")
        yield
        self._replace_link(self.volume)

    def _replace_link(self, target):
        link = self.mount_point.with_suffix(".new")
        link.symlink_to(target)
        link.replace(self.mount_point)
