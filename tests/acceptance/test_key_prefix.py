"""`key_prefix` separates deployments, and puts each one on a single shard."""

import re
import subprocess
import sys

from exporter.emulator.local import find_free_port
from tests.deployment import BIN_DIRECTORY, QUEUE_KEY
from tests.destinations import build_output_entries, read_destination
from tests.support import get_warnings, list_acl_denials, read_documented_acl, run_celery

DIRECT_CALLS = """
from exporter.celery.tasks import store_records
store_records.config_update(queue_key="direct", outputs=None)
assert store_records.task_redis_push_single([{"id": "direct"}])
"""


def start_sharded_stand_in(deployment):
    """Start a one-node cluster that, like a sharding proxy, shows only by CROSSSLOT."""
    renamed_commands = {"CLUSTER": "HIDDEN", "INFO": "", "PSUBSCRIBE": ""}
    options = [text for pair in renamed_commands.items() for text in ("--rename-command", *pair)]
    options += "--cluster-enabled", "yes", "--cluster-port", str(find_free_port())
    server = deployment.start_redis(*options)
    deployment.redis.execute_command("HIDDEN", "ADDSLOTSRANGE", 0, 16383)
    deployment.wait_until(lambda: b"state:ok" in deployment.redis.execute_command("HIDDEN", "INFO"))
    return server


def test_every_key_and_channel_has_the_prefix_on_a_sharded_service(deployment, tmp_path):
    """The prefix has the characters that are special in a Lua pattern."""
    key_prefix = "a.b-c+{siem-1}:"
    port = start_sharded_stand_in(deployment).port
    rules = read_documented_acl("pw", key_prefix)
    rules += f"~{key_prefix}direct", f"~{key_prefix}case42"
    missing_rules = {"+info", "+psubscribe", "+cluster|slots", "+cluster|nodes"}
    deployment.redis.execute_command(
        "ACL SETUSER exporter", *(r for r in rules if r not in missing_rules)
    )
    monitor = deployment.start_process("monitor", ["redis-cli", "-p", str(port), "monitor"])
    deployment.wait_until(lambda: monitor.output)
    (archive := tmp_path / "archive").mkdir()
    deployment.set_key_prefix(key_prefix)
    url = f"redis://exporter:pw@127.0.0.1:{port}/0"
    deployment.settings |= {"redis_url": url, "rate_limit": "50/1s"}
    variables = {"GRAPH_APP_CONFIG": deployment.write_config()}
    deployment.settings["outputs"] = build_output_entries(archive=archive)
    deployment.add_backlog(10, 10)
    worker = deployment.start_worker("-E")
    deployment.start_beat()
    deployment.wait_until(lambda: len(read_destination(archive)) == 100)
    deployment.assert_delivered_once(read_destination(archive))

    for command in ("replay --since 1m --until 2s --queue_key case42", "status", "tail", "check"):
        result = deployment.run_cli(*command.split())
        assert result.returncode == 0, result
    deployment.assert_delivered_once(deployment.read_records("case42"))
    assert "pong" in run_celery(deployment, "inspect", "ping", environment=variables)
    environment = deployment.build_environment(variables)
    subprocess.run([sys.executable, "-c", DIRECT_CALLS], env=environment, check=True)
    assert deployment.read_records("direct") == [b'{"id": "direct"}']
    assert not get_warnings(worker)
    assert worker.stop_process() == 0

    keys = {key.decode() for key in deployment.redis.scan_iter()}
    channels = set(re.findall(r'"(?:PUBLISH|SUBSCRIBE)" "(.*?)"', monitor.output))
    assert all(name.startswith(key_prefix) for name in keys | channels), (keys, channels)
    names = {name.removeprefix(key_prefix) for name in keys | channels}
    assert names >= {
        *(QUEUE_KEY, "graph_ledger:meta", "_kombu.binding.graph.map", f"{QUEUE_KEY}:schedule"),
        *(f"{QUEUE_KEY}:lock", "/0.celery.pidbox", "/0.celeryev/worker.online"),
    }
    assert not list_acl_denials(deployment.redis)  # No short-lived key lacked the prefix either.
    # A proxy would send a script without keys to an arbitrary shard.
    assert "0" not in set(re.findall(r'"EVALSHA" "\w+" "(\d+)"', monitor.output))


def test_two_deployments_of_one_tenant_in_one_database_each_get_every_record(deployment):
    """One prefix starts with the other, and a third deployment has none."""
    key_prefixes = ("", "siem:", "siem:test:")
    deployment.start_live_traffic(20)
    for key_prefix in key_prefixes:
        config_path = deployment.write_config(key_prefix=key_prefix)
        command = [str(BIN_DIRECTORY / "graph-exporter"), "run"]
        deployment.start_process("run", [*command, "--app_config", config_path])
    for key_prefix in key_prefixes:
        deployment.set_key_prefix(key_prefix)
        deployment.wait_until(deployment.read_records)
    end = deployment.end_traffic()
    for key_prefix in key_prefixes:
        deployment.set_key_prefix(key_prefix)
        deployment.assert_converges(end)
        status = deployment.get_status().deployment
        assert (status.worker_count, status.is_beat_running) == (1, True)
