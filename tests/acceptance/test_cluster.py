"""A deployment on a Redis Cluster of three primaries with replicas."""

import json
import signal
from contextlib import suppress
from subprocess import CalledProcessError

import trustme

from tests.cluster import KEY_PREFIX
from tests.deployment import QUEUE_KEY
from tests.destinations import build_output_entries, read_destination
from tests.support import list_acl_denials, read_documented_acl, run_celery, stays_true

DATA_LOSS_MESSAGES = ("lost the ledger", "is rebuilt", "is deleted", "Traceback")


def migrate_slot(deployment, worker):
    """Move every second key, and assert that the worker waits until the others have followed."""
    migration = deployment.cluster.start_migration()
    migration.move_keys(migration.source.list_keys()[::2])
    source_keys, target_keys = set(migration.source.list_keys()), set(migration.target.list_keys())
    deployment.wait_until(lambda: "Redis is migrating the slot" in worker.output)
    status = deployment.run_cli("status")
    assert (status.returncode, "Redis is migrating the slot" in status.stderr) == (1, True)
    assert set(migration.source.list_keys()) <= source_keys
    assert set(migration.target.list_keys()) <= target_keys
    migration.finish_migration()
    deployment.wait_for_new_record()
    assert not migration.source.list_keys()


def is_remote_control_working(deployment):
    environment = {"GRAPH_APP_CONFIG": deployment.write_config()}
    with suppress(CalledProcessError):
        return "pong" in run_celery(deployment, "inspect", "ping", environment=environment)
    return False


def assert_no_data_loss_logged(deployment):
    logs = deployment.read_logs()
    assert not [message for message in DATA_LOSS_MESSAGES if message in logs]
    assert logs.count("created a new ledger") == 1


def test_outputs_continue_after_a_migration_and_the_death_of_the_given_node(deployment, tmp_path):
    """As on a managed service, nodes announce IP addresses that their certificate lacks."""
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", str(tmp_path / "server.pem")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    tls_options = ["--tls-cert-file", pem, "--tls-key-file", pem, "--tls-ca-cert-file", str(ca)]
    cluster = deployment.start_cluster(tls_options=[*tls_options, "--tls-auth-clients", "no"])
    for node in cluster.nodes:
        node.client.execute_command("ACL SETUSER exporter", *read_documented_acl("pw", KEY_PREFIX))
    given_node = cluster.list_other_primaries()[0]  # The migration's target.
    url = f"rediss://exporter:pw@localhost:{given_node.announced_port}/0?ssl_ca_certs={ca}"
    (archive := tmp_path / "archive").mkdir()
    outputs = build_output_entries(archive=archive)
    deployment.settings |= {"redis_url": url, "outputs": outputs, "rereads": "2s", "lease": 3}
    deployment.start_live_traffic(20)
    worker = deployment.start_worker()
    deployment.start_beat()
    deployment.wait_until(lambda: read_destination(archive))

    migrate_slot(deployment, worker)
    assert cluster.find_primary() is given_node
    given_node.kill_process()
    deployment.wait_for_new_record()

    deployment.wait_until_final(deployment.end_traffic())
    deployment.wait_until(
        lambda: not deployment.graph.audit_records(read_destination(archive)).missing
    )
    assert_no_data_loss_logged(deployment)
    assert not any(list_acl_denials(node.client) for node in cluster.nodes if node.is_alive)
    # A new process needs a running node among those in its URL.
    url = url.replace("/0?", f",localhost:{cluster.find_primary().announced_port}/0?")
    assert deployment.get_status_json(redis_url=url)["workers"] == 1


def test_a_prefork_worker_follows_a_frozen_primary_and_a_manual_failover(deployment):
    cluster = deployment.start_cluster()
    deployment.settings |= {"rereads": "2s", "lease": 3}
    deployment.start_live_traffic(20)
    deployment.start_worker(pool="prefork")
    deployment.start_beat()
    deployment.wait_until(deployment.read_records)

    cluster.fail_over()
    deployment.wait_for_new_record()
    cluster.wait_until_stable()
    frozen_node = cluster.find_primary()
    frozen_node.send_group_signal(signal.SIGSTOP)
    deployment.wait_for_new_record()
    deployment.wait_until(lambda: is_remote_control_working(deployment))
    frozen_node.send_group_signal(signal.SIGCONT)
    deployment.assert_converges()
    assert_no_data_loss_logged(deployment)


def test_a_subscriber_on_any_node_receives_each_record_once(deployment):
    cluster = deployment.start_cluster()
    deployment.settings |= {"queue_type": "channel"}
    _, end = deployment.add_backlog(10, 50)
    other_client = cluster.list_other_primaries()[0].client
    with other_client.pubsub(ignore_subscribe_messages=True) as subscription:
        subscription.psubscribe(f"{KEY_PREFIX}ms_*")  # A cluster cannot count it.
        deployment.start_worker()
        deployment.wait_until(lambda: "has no subscriber" in deployment.get_feed().health.detail)
        assert stays_true(lambda: not subscription.get_message(), 0.5)
        subscription.punsubscribe()
        subscription.subscribe(KEY_PREFIX + QUEUE_KEY)
        deployment.wait_until_complete(end)
        messages = [subscription.get_message(timeout=0.2) for _ in range(505)]
    deployment.assert_delivered_once([message["data"] for message in messages if message])

    check = json.loads(deployment.run_cli("check", "--json").stdout)
    detail = f"127.0.0.1:{cluster.find_primary().port} is the primary for key_prefix, of 6 nodes"
    assert {"result": "ok", "subject": "Redis cluster", "detail": detail} in check["checks"]
    assert check["ok"]


def test_without_a_hash_tag_the_worker_and_the_commands_name_the_setting(deployment):
    cluster = deployment.start_cluster()
    deployment.settings["key_prefix"] = "graph:"
    remedy = 'set key_prefix to a hash tag, such as "{graph}:"'
    worker = deployment.start_worker()
    for command in ("check", "status"):
        result = deployment.run_cli(command)
        assert result.returncode == 1
        assert remedy in " ".join((result.stdout + result.stderr).split())
    assert worker.process.wait(60) == 2
    assert remedy in worker.output
    assert not any(node.client.dbsize() for node in cluster.nodes)
