"""No secret is disclosed, only Graph gets the token, and Redis works with TLS and an ACL."""

import base64
import json
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
import trustme

from exporter.emulator import CLIENT_SECRET, Emulator
from exporter.emulator.local import (
    ChildProcess,
    PrivateRedis,
    build_clean_environment,
    find_free_port,
)
from tests.deployment import QUEUE_KEY
from tests.support import list_acl_denials, parametrize_pools, read_documented_acl, run_tcp_proxy

PASSWORD, SENTINEL_PASSWORD = "p@ss/hunter2", "sentinel-hunter3"
USERINFO = f"exporter:{quote(PASSWORD, safe='')}"


def assert_no_secret(deployment, text):
    # Errors are truncated.
    token_prefixes = [token[:60] for token in deployment.graph.get_tokens()]
    for secret in ("hunter2", "hunter3", CLIENT_SECRET, *token_prefixes):
        assert not [line for line in text.splitlines() if secret in line]


def inspect_worker(broker_url):
    """Return a worker's replies to the `inspect` commands of any client of its broker."""
    script = (
        "import sys, celery\n"
        "inspector = celery.Celery(broker=sys.argv[1]).control.inspect(timeout=15, limit=1)\n"
        "for method in ('conf', 'stats', 'report', 'active', 'reserved'):\n"
        "    print(method, getattr(inspector, method)())"
    )
    command = [sys.executable, "-c", script, broker_url]
    output = subprocess.check_output(command, env=build_clean_environment(), text=True, timeout=90)
    assert "redbeat_redis_url" in output
    return output


@pytest.fixture
def tls(tmp_path):
    """A private CA's file, and the options of a server on 127.0.0.1 with a certificate from it."""
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", str(tmp_path / "server.pem")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    files = ["--tls-cert-file", pem, "--tls-key-file", pem, "--tls-ca-cert-file", str(ca)]
    return ca, [*files, "--tls-auth-clients", "no"]


def test_no_secret_or_record_appears_in_logs_events_messages_or_keys(deployment):
    deployment.redis.execute_command("ACL SETUSER exporter on", f">{PASSWORD}", "~*", "&*", "+@all")
    deployment.settings["redis_url"] = (
        f"redis://{USERINFO}@127.0.0.1:{deployment.redis_server.port}/0"
    )
    # MONITOR shows every write: keys, messages and events.
    monitor = deployment.start_process(
        "monitor", ["redis-cli", "-p", str(deployment.redis_server.port), "monitor"]
    )
    deployment.start_live_traffic(5)
    deployment.graph.inject_fault(
        400, endpoint="token", count=1, message=f"You sent {CLIENT_SECRET}"
    )
    flags = "-l", "DEBUG", "--client_secret", CLIENT_SECRET
    worker = deployment.start_worker("-E", *flags, client_secret=None)
    beat = deployment.start_beat(*flags)
    deployment.wait_until(deployment.read_records)
    deployment.graph.inject_fault(500, message=f"You sent {deployment.graph.get_tokens()[-1]}")
    deployment.wait_until(lambda: "500 UnknownError You sent" in worker.output)
    deployment.graph.clear_faults()
    assert "returned 400: You sent ***" in worker.output
    inspect_output = inspect_worker(deployment.redis_server.url)
    deployment.redis_server.kill_process()
    deployment.wait_until(
        lambda: all("cannot be reached" in process.output for process in (worker, beat))
    )
    worker.stop_process()
    beat.stop_process()

    bodies = re.findall(r'body\\": \\"([\w+/=]+)', monitor.output)
    decoded = "\n".join(base64.b64decode(body).decode() for body in bodies)
    assert "task-succeeded" in decoded
    assert_no_secret(deployment, "\n".join([deployment.read_logs(), inspect_output, decoded]))
    assert "userPrincipalName" not in worker.output + beat.output + inspect_output + decoded


def test_the_token_follows_no_link_or_redirect_to_another_origin(deployment):
    start, end = deployment.add_backlog(1, 30)
    with Emulator() as other_origin:
        # Both are trusted, so only the exporter's own check withholds the token.
        ca_bundle = deployment.directory / "ca_bundle.pem"
        ca_bundle.write_text(
            "".join(Path(graph.ca_bundle).read_text() for graph in (deployment.graph, other_origin))
        )
        deployment.graph.inject_fault(
            "cross_origin_link", covered_time=start, origin=other_origin.api_url
        )
        deployment.start_worker(page_size=10, ca_bundle=str(ca_bundle))
        deployment.wait_until(
            lambda: "refused a nextLink" in (deployment.get_feed().last_error or "")
        )
        deployment.graph.replace_faults("redirect", covered_time=start, origin=other_origin.api_url)
        deployment.wait_until(
            lambda: "Redirects are refused" in (deployment.get_feed().last_error or "")
        )
        assert deployment.get_feed().complete_until <= start
        deployment.graph.clear_faults()
        deployment.assert_converges(end)
        assert not other_origin.get_requests()


def test_graph_is_verified_and_ca_bundle_overrides_the_variable(deployment, tls):
    wrong_ca = str(tls[0])
    _, end = deployment.add_backlog(1, 10)
    worker = deployment.start_worker(
        ca_bundle=wrong_ca, environment={"REQUESTS_CA_BUNDLE": deployment.graph.ca_bundle}
    )
    deployment.wait_until(lambda: "name it in ca_bundle" in worker.output)
    assert not deployment.graph.get_requests(login=True)
    worker.stop_process()
    deployment.start_worker(environment={"REQUESTS_CA_BUNDLE": wrong_ca})
    deployment.assert_converges(end)


def test_proxy_variables_are_honored(deployment):
    graph_port, tunnels = urlsplit(deployment.graph.api_url).port, set()

    def accept_connect(connection):
        tunnels.add(connection.recv(4096).split()[1].decode())
        connection.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
        return graph_port

    _, end = deployment.add_backlog(1, 10)
    proxy = f"http://127.0.0.1:{deployment.enter_context(run_tcp_proxy(accept_connect))}"
    deployment.start_worker(environment={"https_proxy": proxy, "no_proxy": "", "NO_PROXY": ""})
    deployment.assert_converges(end)
    assert tunnels == {
        urlsplit(url).netloc for url in (deployment.graph.api_url, deployment.graph.login_url)
    }


class _FileCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@parametrize_pools
def test_a_pickled_message_is_refused_without_deserializing(deployment, pool):
    _, end = deployment.add_backlog(1, 10)
    unpickled = deployment.directory / "unpickled"
    message = {
        "body": base64.b64encode(pickle.dumps(_FileCreator(unpickled))).decode(),
        "content-type": "application/x-python-serialize",
        "content-encoding": "binary",
        "headers": {"task": "graph.store_records", "id": "pickled"},
        "properties": {"body_encoding": "base64", "delivery_tag": "1", "delivery_info": {}},
    }
    deployment.redis.lpush("graph.store", json.dumps(message))
    worker = deployment.start_worker(pool=pool)
    deployment.wait_until(lambda: "Dropped a malformed message from graph.store" in worker.output)
    deployment.assert_converges(end)
    assert not unpickled.exists()


def test_every_queue_type_works_over_tls_with_the_documented_acl(deployment, tls):
    ca, options = tls
    port = find_free_port()
    deployment.start_redis("--tls-port", str(port), *options)
    deployment.redis.execute_command("ACL SETUSER exporter", *read_documented_acl(PASSWORD))
    deployment.settings["redis_url"] = f"rediss://{USERINFO}@127.0.0.1:{port}/0?ssl_ca_certs={ca}"
    deployment.settings |= {"rereads": "2s", "page_size": 10, "rate_limit": "50/1s"}
    deployment.start_live_traffic(20)
    deployment.graph.inject_fault(429, count=1)
    deployment.graph.inject_fault(500, count=1)
    deployment.start_beat()
    subscription = deployment.enter_context(deployment.redis.pubsub())
    subscription.subscribe(QUEUE_KEY)
    for queue_type in ("list", "stream", "channel"):
        if queue_type == "stream":
            deployment.redis.delete(QUEUE_KEY)
            deployment.redis.xgroup_create(QUEUE_KEY, "siem", mkstream=True)
        worker = deployment.start_worker(
            "-E", queue_type=queue_type, pool="prefork" if queue_type == "list" else "gevent"
        )
        deployment.wait_for_new_record()
        if queue_type == "stream":
            deployment.redis.xreadgroup("siem", "reader", {QUEUE_KEY: ">"})
            deployment.wait_for_new_record()
            assert deployment.run_cli("tail").returncode == 0
        assert worker.stop_process() == 0

    deployment.start_worker(queue_type="channel")
    deployment.wait_until(lambda: deployment.get_feed().health.state == "ok")
    for command in ("status", "check", "slices list", "replay --since 1m --until 5s --no-wait"):
        result = deployment.run_cli(*command.split(), queue_type="channel")
        assert (result.returncode, result.stderr) == (0, ""), result
    assert list_acl_denials(deployment.redis) == []


@pytest.mark.parametrize("queue_type", ["list", "stream"])
def test_a_key_outside_the_acl_is_reported_and_blocks_no_other_feed(deployment, queue_type):
    deployment.redis.execute_command("ACL SETUSER exporter", *read_documented_acl(PASSWORD))
    deployment.settings["redis_url"] = (
        f"redis://{USERINFO}@127.0.0.1:{deployment.redis_server.port}/0"
    )
    deployment.settings["tenants"] = [
        {"name": "other", "tenant": "other.example", "queue_key": "siem"}
    ]
    deployment.graph.add_tenant("other.example")
    deployment.add_backlog(5, 10, tenant="other.example")
    deployment.add_backlog(5, 10)
    worker = deployment.start_worker(queue_type=queue_type)
    deployment.wait_until(lambda: deployment.graph.audit_records(deployment.read_records()).ok)
    deployment.wait_until(
        lambda: "other/signins: Redis denies this user the key siem" in worker.output
    )
    assert "denies this user the key siem" in deployment.run_cli("status").stdout

    deployment.redis.execute_command("ACL SETUSER exporter ~siem")
    deployment.wait_until(
        lambda: (
            deployment.graph.audit_records(
                deployment.read_records("siem"), tenant="other.example"
            ).ok
        )
    )


@pytest.mark.parametrize("wrong", ["authority", "name"])
def test_the_certificate_of_redis_is_verified(deployment, tls, wrong):
    ca, options = tls
    port = find_free_port()
    deployment.start_redis("--tls-port", str(port), *options)
    url = {
        "authority": f"rediss://127.0.0.1:{port}/0",
        "name": f"rediss://localhost:{port}/0?ssl_ca_certs={ca}",
    }[wrong]
    worker = deployment.start_worker(redis_url=url)
    beat = deployment.start_beat(redis_url=url)
    assert worker.process.wait(60) == 2
    assert "CERTIFICATE_VERIFY_FAILED" in worker.output
    deployment.wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in beat.output)
    assert not deployment.redis.keys()


@pytest.mark.parametrize(
    ("pool", "primary_signal", "use_tls"),
    [
        ("gevent", signal.SIGKILL, True),
        ("gevent", signal.SIGSTOP, False),
        ("prefork", signal.SIGSTOP, False),
    ],
    ids=["gevent-dies-tls", "gevent-hangs", "prefork-hangs"],
)
def test_sentinel_failover_during_a_run_loses_nothing(
    deployment, tls, pool, primary_signal, use_tls
):
    ca, tls_options = tls
    primary_port, replica_port, sentinel_port = find_free_port(), find_free_port(), find_free_port()

    def build_listen_options(port):
        if use_tls:
            return "--tls-port", str(port), "--tls-replication", "yes", *tls_options
        return ()

    user = "--user", "exporter", "on", f">{PASSWORD}", "~*", "&*", "+@all"
    primary = deployment.start_redis(
        *user, *build_listen_options(primary_port), "--repl-diskless-sync-delay", "0"
    )
    primary_address = "127.0.0.1", str(primary_port if use_tls else primary.port)
    deployment.start_redis(
        *user, *build_listen_options(replica_port), "--replicaof", *primary_address
    )
    deployment.wait_until(lambda: deployment.redis.info()["master_link_status"] == "up")
    sentinel = PrivateRedis(
        deployment.directory / "sentinel", *build_listen_options(sentinel_port), "--sentinel"
    )
    (config := deployment.directory / "sentinel.conf").write_text(
        f"requirepass {SENTINEL_PASSWORD}\n"
        f"sentinel monitor logs {' '.join(primary_address)} 1\n"
        "sentinel down-after-milliseconds logs 2000\n"
    )
    command = [sentinel.command[0], str(config), *sentinel.command[1:]]
    sentinel_process = deployment.enter_context(ChildProcess(command, sentinel.log_path))
    deployment.wait_until(lambda: "+slave" in sentinel_process.output)

    # The first sentinel of the address is a server that has stopped.
    (
        stopped := deployment.enter_context(PrivateRedis(deployment.directory / "stopped"))
    ).kill_process()
    deployment.settings["redis_url"] = (
        f"sentinel://{USERINFO}@127.0.0.1:{stopped.port},"
        f"127.0.0.1:{sentinel_port if use_tls else sentinel.port}/0"
        f"?master_name=logs&sentinel_password={SENTINEL_PASSWORD}"
        + (f"&ssl=true&ssl_ca_certs={ca}" if use_tls else "")
    )
    deployment.start_live_traffic(20)
    deployment.start_worker("-l", "DEBUG", pool=pool)
    deployment.start_beat("-l", "DEBUG")
    deployment.wait_until(deployment.read_records)
    inspect_output = inspect_worker(primary.url)
    primary.send_group_signal(primary_signal)
    deployment.wait_until(lambda: "+switch-master" in sentinel_process.output)
    deployment.redis.connection_pool.disconnect()  # Sentinel has closed these connections.
    assert deployment.redis.info()["role"] == "master"
    deployment.assert_converges()

    sentinel_process.kill_process()
    late_worker = deployment.start_worker("-l", "DEBUG")
    deployment.wait_until(lambda: "No master found for 'logs'" in late_worker.output)
    assert_no_secret(deployment, deployment.read_logs() + inspect_output)
