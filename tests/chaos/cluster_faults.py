"""The faults of a chaos run on a Redis Cluster."""

import signal
from contextlib import contextmanager

from tests.chaos.faults import Faults
from tests.cluster import PASSWORD


class ClusterFaults(Faults):
    def __init__(self, deployment, random, *, loses_writes):
        super().__init__(deployment, None, random)
        self.cluster = deployment.cluster
        self.failover_count = self.migration_count = 0
        self._cluster_faults = [self.migrate_slot, self.fail_over_manually]
        if loses_writes:
            self._cluster_faults += self.kill_primary, self.freeze_primary, self.lose_last_writes
        self.required_faults = [fault.__name__ for fault in self._cluster_faults]
        random.shuffle(self.required_faults)

    def list_server_faults(self):
        return *self._cluster_faults, self.exhaust_memory

    def describe_changes(self):
        return f"with {self.failover_count} failovers and {self.migration_count} migrations"

    @contextmanager
    def migrate_slot(self):
        migration = self.cluster.start_migration()
        self.is_redis_reachable = False
        keys = migration.source.list_keys()
        moved_keys = self.random.sample(keys, self.random.randint(1, len(keys)))
        migration.move_keys(moved_keys)
        yield f"{len(moved_keys)} of {len(keys)} keys"
        migration.finish_migration()
        self.migration_count += 1
        self.is_redis_reachable = True

    @contextmanager
    def fail_over_manually(self):
        self.cluster.fail_over()
        self.failover_count += 1
        yield

    @contextmanager
    def kill_primary(self):
        primary, replica = self._wait_for_replication()
        primary.kill_process()
        self.is_redis_reachable = False
        yield
        self._finish_failover(replica, primary.start_process)

    @contextmanager
    def freeze_primary(self):
        primary, replica = self._wait_for_replication()
        primary.send_group_signal(signal.SIGSTOP)
        self.is_redis_reachable = False
        yield
        self._finish_failover(replica, lambda: primary.send_group_signal(signal.SIGCONT))

    @contextmanager
    def lose_last_writes(self):
        """Interrupt replication for the fault's duration, and then kill the primary."""
        primary, replica = self._wait_for_replication()
        replica.client.config_set("masterauth", "wrong")
        replica.client.client_kill_filter(_type="master")
        initial_counts = [len(consumer.records) for consumer in self.consumers]
        yield
        primary.kill_process()
        replica.client.config_set("masterauth", PASSWORD)
        for consumer, initial_count in zip(self.consumers, initial_counts, strict=True):
            consumer.repeatable_indexes.update(range(initial_count, len(consumer.records)))
        self._finish_failover(replica, primary.start_process)

    def _wait_for_replication(self):
        """Return the primary and its replica, once that has each of the consumer's writes."""
        self.cluster.wait_until_stable()
        primary, replica = self.cluster.find_primary(), self.cluster.find_replica()
        offset = primary.client.info("replication")["master_repl_offset"]
        self.deployment.wait_until(
            lambda: replica.client.info("replication")["master_repl_offset"] >= offset
        )
        return primary, replica

    def _finish_failover(self, replica, restore_old_primary):
        replica.wait_for_promotion()
        restore_old_primary()
        self.cluster.wait_until_stable()
        for consumer in self.consumers:  # Unconsumed records may be gone, to be read again.
            consumer.verified_until = 0
        self.failover_count += 1
        self.is_redis_reachable = True
