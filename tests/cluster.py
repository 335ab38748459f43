"""A Redis Cluster on loopback: three primaries, each with one replica."""

from contextlib import ExitStack, suppress

import redis
from redis.crc import key_slot

from exporter.emulator.local import PrivateRedis, find_free_port, wait_until

PASSWORD = "cluster-password"
KEY_PREFIX = "{graph}:"
SLOT = key_slot(KEY_PREFIX.encode())
SLOT_RANGES = ((0, 5460), (5461, 10922), (10923, 16383))
NODE_OPTIONS = (
    *("--cluster-enabled", "yes", "--cluster-node-timeout", "2000"),
    *("--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no"),
    *("--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1"),
    *("--requirepass", PASSWORD, "--masterauth", PASSWORD),
)


class ClusterNode(PrivateRedis):
    def __init__(self, directory, options, tls_options):
        self.bus_port, tls_port = find_free_port(), find_free_port()
        if tls_options:
            options = *options, *tls_options, "--tls-port", str(tls_port)
            options += "--tls-cluster", "yes", "--tls-replication", "yes"
        super().__init__(directory, *NODE_OPTIONS, "--cluster-port", str(self.bus_port), *options)
        self.announced_port = tls_port if tls_options else self.port
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=PASSWORD, socket_timeout=10, retry=None, protocol=2
        )

    def run_command(self, *arguments):
        return self.client.execute_command("CLUSTER", *arguments)

    def list_keys(self):
        return sorted(self.run_command("GETKEYSINSLOT", SLOT, 100_000))

    def get_slot_owner_id(self):
        """Return the id of the primary that owns the slot, in this node's view."""
        slot_ranges = self.run_command("SLOTS")
        return next((each[2][2] for each in slot_ranges if each[0] <= SLOT <= each[1]), None)

    def wait_for_promotion(self):
        wait_until(lambda: self.get_slot_owner_id() == self.id, 60, "the failover")

    def is_ready(self):
        replication = self.client.info("replication")
        is_synchronized = replication.get("master_link_status", "up") == "up"
        return is_synchronized and b"cluster_state:ok" in self.run_command("INFO")


class PrivateCluster(ExitStack):
    """Its methods concern the slot of `KEY_PREFIX`."""

    def __init__(self, directory, *options, tls_options=()):
        super().__init__()
        self._node_arguments = directory, options, tls_options
        self.nodes = []

    def __enter__(self):
        directory, *options = self._node_arguments
        with ExitStack() as cleanup:
            cleanup.push(self)
            for index in range(2 * len(SLOT_RANGES)):
                node = self.enter_context(ClusterNode(directory / f"node-{index}", *options))
                self.callback(node.client.close)
                node.id = node.run_command("MYID")
                node.run_command("SET-CONFIG-EPOCH", index + 1)
                self.nodes.append(node)
            self._join_nodes()
            cleanup.pop_all()
        return self

    def _join_nodes(self):
        primaries, replicas = self.nodes[::2], self.nodes[1::2]
        for primary, slot_range in zip(primaries, SLOT_RANGES, strict=True):
            primary.run_command("ADDSLOTSRANGE", *slot_range)
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                node.run_command("MEET", "127.0.0.1", other.announced_port, other.bus_port)
        for primary, replica in zip(primaries, replicas, strict=True):
            wait_until(lambda: primary.id in replica.run_command("NODES"))  # noqa: B023
            replica.run_command("REPLICATE", primary.id)
        self.wait_until_stable()

    def wait_until_stable(self):
        """Wait until every node is ready, and lists a primary and a replica for each slot."""

        def is_stable():
            with suppress(redis.ConnectionError):
                return len({node.get_slot_owner_id() for node in self.nodes}) == 1 and all(
                    node.is_ready() and {len(each) for each in node.run_command("SLOTS")} == {4}
                    for node in self.nodes
                )
            return False

        wait_until(is_stable, 60, "a stable cluster")

    def find_primary(self):
        """Return the running node that claims the slot, or None during a failover."""
        nodes = (node for node in self.nodes if node.is_alive)
        return next((node for node in nodes if node.get_slot_owner_id() == node.id), None)

    def find_replica(self):
        return self.nodes[self.nodes.index(self.find_primary()) ^ 1]

    def list_other_primaries(self):
        primary = self.find_primary()
        nodes = (node for node in self.nodes if node is not primary)
        return [node for node in nodes if node.client.info("replication")["role"] == "master"]

    def fail_over(self):
        """Promote the replica with CLUSTER FAILOVER, which loses no write."""
        self.wait_until_stable()
        replica = self.find_replica()
        replica.run_command("FAILOVER")
        replica.wait_for_promotion()

    def start_migration(self):
        """Mark the slot as `redis-cli --cluster reshard` does, and return the `SlotMigration`."""
        self.wait_until_stable()
        return SlotMigration(self.find_primary(), *self.list_other_primaries())


class SlotMigration:
    def __init__(self, source, target, third_primary):
        self.source, self.target, self._third_primary = source, target, third_primary
        target.run_command("SETSLOT", SLOT, "IMPORTING", source.id)
        source.run_command("SETSLOT", SLOT, "MIGRATING", target.id)

    def move_keys(self, keys):
        port = self.target.announced_port
        self.source.client.migrate("127.0.0.1", port, keys, 0, 10_000, auth=PASSWORD)

    def finish_migration(self):
        while keys := self.source.list_keys():
            self.move_keys(keys)
        for node in (self.target, self.source, self._third_primary):
            node.run_command("SETSLOT", SLOT, "NODE", self.target.id)
