"""Schedules the faults of one seed, and checks the outcome."""

import json
import time
from contextlib import ExitStack
from random import Random

from exporter.emulator.catalog import MANAGEMENT_SOURCES
from exporter.ledger.keys import MAP_QUEUE
from exporter.time_range import parse_timestamp
from tests.chaos.cluster_faults import ClusterFaults
from tests.chaos.consumer import AuditingConsumer
from tests.chaos.faults import LAST_REREAD_SECONDS, Faults, assert_running
from tests.chaos.fleet import AuditingFleet
from tests.chaos.outputs import AuditingOutputs
from tests.deployment import DURABLE_REDIS_OPTIONS, Deployment

SETTINGS = {
    # An absolute or default start_from would make a restarted worker hide a lost ledger.
    "start_from": "1s",
    "rereads": f"4s,{LAST_REREAD_SECONDS}s",
    "lease": 4,
    "page_size": 40,
    "http_timeout": 2,
    "rate_limit": "100/1s",
    "max_queue_length": 150,
}
TRAFFIC = {
    "rate": 25,
    "record_size": 900,
    "late_fraction": 0.15,
    "late_seconds": 7,
    "updated_fraction": 0.1,
    "update_delay_seconds": 2,
}
UPDATE_KINDS = ("outcome", "authentication_details")
"""Each has its own series of `TRAFFIC`."""
BLOB_TRAFFIC = {
    "rate": 20,
    "record_size": 900,
    "records_per_blob": 7,
    "record_age_seconds": 86400,
    "late_fraction": 0.15,
    "grown_fraction": 0.15,
    "late_seconds": 7,
    "duplicate_fraction": 0.1,
    "repeated_fraction": 0.2,
    "repeat_delay_seconds": 2 * LAST_REREAD_SECONDS,
}
COMPONENT_WEIGHTS = {"redis": 6, "graph": 5, "file": 2, "elasticsearch": 3, "splunk_hec": 3}
"""How often a component is selected, relative to the others."""
BLACKOUT_SECONDS = LAST_REREAD_SECONDS + 6
CONVERGENCE_TIMEOUT = 180


class ChaosRun:
    def __init__(self, deployment, seed):
        self.deployment = deployment
        self.random = Random(seed)
        self.loses_data = seed % 4 == 0
        self.has_blackout = seed % 2 == 1
        self.has_outputs = seed % 3 == 0
        has_fleet = seed % 6 == 2  # Without a blackout, which a quiet feed cannot detect.
        self.active_faults = {}
        """By component: the monotonic time at which its fault ends, and the fault's context."""
        self.fault_log = []

        self.has_cluster = seed % 5 == 0
        self.loses_writes = self.has_cluster and seed % 20 != 10
        if self.has_cluster:
            node_timeout_ms = "3000" if self.loses_writes else "30000"
            deployment.start_cluster(
                *DURABLE_REDIS_OPTIONS, "--cluster-node-timeout", node_timeout_ms
            )
            self.faults = ClusterFaults(deployment, self.random, loses_writes=self.loses_writes)
        else:
            redis_clock = deployment.start_redis_with_clock(*DURABLE_REDIS_OPTIONS)
            self.faults = Faults(deployment, redis_clock, self.random)
        self.consumer = (
            AuditingOutputs(deployment, self.random)
            if self.has_outputs
            else AuditingConsumer(deployment)
        )
        management_source = list(MANAGEMENT_SOURCES)[seed % len(MANAGEMENT_SOURCES)]
        self.blob_consumers = (
            []
            if self.has_outputs or has_fleet
            else [AuditingConsumer(deployment, management_source)]
        )
        self.consumers = [*self.blob_consumers, self.consumer]
        self.faults.consumers = self.consumers
        sources = [consumer.source for consumer in reversed(self.consumers)]
        deployment.settings |= SETTINGS | {"sources": sources}
        self.fleet = AuditingFleet(deployment, Random(seed)) if has_fleet else None
        self.processes = {
            "gevent worker": deployment.start_worker(),
            "spawning worker": deployment.start_worker(push_strategy="spawn", push_mode="naive"),
            "prefork worker": deployment.start_worker(pool="prefork"),
            "first beat": deployment.start_beat(),
            "second beat": deployment.start_beat(),
        }
        self.traffic_start = deployment.get_feed().snapshot.state.watermark
        for series_seed, update_kind in enumerate(UPDATE_KINDS):
            deployment.graph.add_traffic(
                self.traffic_start, None, seed=series_seed, update_kind=update_kind, **TRAFFIC
            )
        for consumer in self.blob_consumers:
            start = deployment.get_feed(consumer.source).snapshot.state.watermark
            deployment.graph.add_traffic(start, None, source=consumer.source, **BLOB_TRAFFIC)
        if self.fleet:
            self.fleet.start_traffic()

    def inject_faults(self, seconds):
        faults = self.faults.group_by_component(self.processes)
        if self.has_outputs:
            del faults["consumer"]
            faults |= self.consumer.group_faults_by_component()
        weights = [COMPONENT_WEIGHTS.get(component, 1) for component in faults]
        end = time.monotonic() + seconds
        major_fault_at = end - seconds * self.random.uniform(0.3, 0.6)
        while time.monotonic() < end:
            [component] = self.random.choices(list(faults), weights)
            name, fault = self.random.choice(list(faults[component].items()))
            duration, interval = self.random.uniform(0.5, 7), self.random.uniform(0.3, 2.5)
            if self.faults.required_faults and "redis" not in self.active_faults:
                required_name = self.faults.required_faults.pop()
                self.start_fault("redis", required_name, faults["redis"][required_name], duration)
            if component not in self.active_faults:
                self.start_fault(component, name, fault, duration)
            if major_fault_at and time.monotonic() > major_fault_at:
                major_fault_at = None
                if self.loses_data:
                    self.flush_redis()
                elif self.has_blackout:
                    self.start_blackout()
            self.poll_for(interval)
        self.clear_faults()

    def start_fault(self, component, name, fault, duration):
        context, started_at = ExitStack(), time.strftime("%X")
        self.active_faults[component] = time.monotonic() + duration, context
        parameters = context.enter_context(fault()) or ""
        self.fault_log.append(f"{started_at} {component}: {name} {duration:.1f} s {parameters}")

    def clear_faults(self, *, only_expired=False):
        for component, (deadline, context) in list(self.active_faults.items()):
            if not only_expired or time.monotonic() > deadline:
                del self.active_faults[component]
                context.close()

    def poll_for(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.poll_once()

    def poll_once(self):
        time.sleep(1 if self.fleet else 0.1)  # The status of a fleet takes CPU from the workers.
        self.clear_faults(only_expired=True)
        if not self.faults.is_redis_reachable:
            return
        for consumer in self.consumers:
            consumer.verify_status()
            if self.faults.is_redis_writable and "consumer" not in self.active_faults:
                consumer.consume_records()
        if self.fleet:
            self.fleet.verify_status()

    def start_blackout(self):
        """Hide records beyond their last re-read, once the feed has measured its usual rate."""

        def has_baseline():
            self.poll_once()
            return self.consumer.verified_until > self.traffic_start

        self.deployment.wait_until(has_baseline, CONVERGENCE_TIMEOUT, "the first final records")
        self.start_fault("source", "blackout", self.faults.hide_new_records, BLACKOUT_SECONDS)

    def flush_redis(self):
        """Recovery needs a running worker that has read the ledger, so wait for one first."""
        deployment = self.deployment
        self.clear_faults()
        old_heartbeats = self.read_worker_heartbeats()
        deployment.wait_until(lambda: self.read_worker_heartbeats() - old_heartbeats)

        self.fault_log.append(f"{time.strftime('%X')} redis: FLUSHALL")
        final_until = deployment.get_feed().final_until
        lost_since = {}
        for consumer in self.blob_consumers:  # A record does not show when it has arrived.
            lost_since[consumer.source] = deployment.get_feed(consumer.source).final_until
            consumer.consume_records()
        unconsumed = self.consumer.flush_redis()
        timestamps = [json.loads(record)["createdDateTime"] for record in unconsumed]
        lost_since["signins"] = min([final_until, *map(parse_timestamp, timestamps)])
        for consumer in self.consumers:
            consumer.verified_until = 0
        # A worker that has just started may create a ledger before another restores the old one.
        deployment.wait_until(
            lambda: all(
                deployment.get_feed(source).start_time <= second
                for source, second in lost_since.items()
            ),
            description="the ledger to be restored",
        )

    def read_worker_heartbeats(self):
        key = self.deployment.keys.get_global_key("heartbeats")
        heartbeats = self.deployment.redis.zrange(key, 0, -1, withscores=True)
        return {entry for entry in heartbeats if entry[0].startswith(MAP_QUEUE.encode())}

    def verify_outcome(self):
        """Wait for the last re-reads, assert the delivery guarantees, and return the audit."""
        deployment, until = self.deployment, self.deployment.end_traffic()

        def has_converged():
            self.poll_once()
            deployment.acknowledge_end_of_traffic(deployment.get_feed())
            is_verified = all(consumer.verified_until >= until for consumer in self.consumers)
            return is_verified and (not self.fleet or self.fleet.is_final(until))

        deployment.wait_until(has_converged, CONVERGENCE_TIMEOUT, "the feed to be final and `ok`")
        if self.fleet:
            self.fleet.verify_outcome(self.loses_data)
        for consumer in self.consumers:
            consumer.consume_records()
            for name, records in consumer.read_arrived_records().items():
                audit = deployment.graph.audit_records(records, source=consumer.source)
                details = consumer.source, name, audit
                assert audit.expected, details
                assert not audit.missing, details
                assert not audit.unexpected, details
                if audit.repeated and not consumer.may_repeat(
                    name, self.loses_data, self.loses_writes
                ):
                    others = consumer.exclude_repeatable(records)
                    assert not deployment.graph.audit_records(
                        others, source=consumer.source
                    ).repeated, details
            assert not (gaps := deployment.get_feed(consumer.source).gaps), gaps
        assert not (leaked_data := deployment.find_leaked_data()), leaked_data
        for process in self.processes.values():
            assert_running(process)
            assert "Traceback" not in process.output, f"a traceback in {process.log_path}"
        return audit


def run_seed(seed, seconds, directory):
    """Return a summary line. Raises if the run violated a guarantee."""
    with Deployment(directory) as deployment:
        run = ChaosRun(deployment, seed)
        try:
            run.inject_faults(seconds)
            audit = run.verify_outcome()
        except AssertionError, TimeoutError:
            if run.faults.is_redis_reachable:
                (directory / "status.log").write_text(f"{deployment.get_status()}\n")
            raise
        finally:
            (directory / "faults.log").write_text("\n".join(run.fault_log) + "\n")
    return (
        f"{len(run.fault_log)} faults, {audit.expected} records ({audit.late} late), "
        f"{audit.missing} missing, {audit.repeated} repeated, "
        f"{run.consumer.ok_status_count} `ok` statuses verified"
        + "".join(f"; {len(each.records)} of {each.source}" for each in run.blob_consumers)
        + (f"; with {run.fleet.feed_count} more feeds under a quota" if run.fleet else "")
        + ("; through outputs" if run.has_outputs else "")
        + (f"; on a cluster, {run.faults.describe_changes()}" if run.has_cluster else "")
        + ("; Redis lost its data" if run.loses_data else "")
    )
