"""Workers apply edits of their config file while records are in flight."""

import json
import signal

import pytest

from exporter.emulator.destinations import DestinationEmulator
from exporter.emulator.local import find_free_port
from tests.cli.support import run_program
from tests.deployment import QUEUE_KEY
from tests.destinations import build_output_entries, read_destination
from tests.live_config import RELOAD_TIMEOUT_SECONDS, LiveConfig, add_tenants, get_tenant_key
from tests.monitoring.metrics_client import get_response
from tests.support import get_warnings


def wait_until_unconfigured(deployment, tenant):
    deployment.wait_until(
        lambda: deployment.get_feed(tenant=tenant).health.cause == "unconfigured",
        RELOAD_TIMEOUT_SECONDS,
    )


def test_tenants_come_and_go_on_workers_that_reload_at_different_times(deployment):
    entries = add_tenants(deployment, "a", "b", "c")
    deployment.settings |= {"tenants": [entries["a"], entries["b"]], "rereads": "2", "page_size": 8}
    first, second = LiveConfig(deployment, "first"), LiveConfig(deployment, "second")
    prefork, gevent = first.start_worker(pool="prefork"), second.start_worker()
    deployment.start_beat()
    deployment.wait_for_new_record(tenant="b")

    tenants = [entries["a"] | {"queue_key": "moved"}, entries["c"]]
    first.apply_settings(prefork, tenants=tenants)
    deployment.wait_for_new_record(tenant="c")  # Only a child of the prefork worker can fetch it.
    assert deployment.get_feed(tenant="b").snapshot.is_active
    assert not deployment.redis.exists("moved")
    second.apply_settings(gevent, tenants=tenants)
    wait_until_unconfigured(deployment, "b")
    deployment.wait_until(lambda: deployment.redis.exists("moved"), RELOAD_TIMEOUT_SECONDS)

    second.apply_settings(gevent, tenants=[*tenants, entries["b"]])
    end = deployment.end_traffic()
    for name, keys in {"a": ["moved"], "b": [], "c": []}.items():
        deployment.wait_until_final(end, tenant=name)
        keys.append(get_tenant_key(name))
        records = [record for key in keys for record in deployment.read_records(key)]
        deployment.assert_delivered_once(records, tenant=f"{name}.example")
    assert "changed tenants; added c/signins; removed b/signins" in prefork.output
    assert "Traceback" not in deployment.read_logs()


@pytest.mark.parametrize("pool", ["gevent", "prefork"])
def test_outputs_change_while_a_batch_awaits_its_reply(deployment, pool):
    old, new = (deployment.enter_context(DestinationEmulator("http")) for _ in range(2))
    archive = deployment.directory / "archive"
    deployment.start_live_traffic(20)
    config = LiveConfig(deployment, queue_type="stream")
    worker = config.start_worker(pool=pool)
    deployment.start_beat()
    deployment.wait_until(lambda: deployment.redis.exists(QUEUE_KEY))

    # The reply takes longer than a reload, and the time for which a stopping worker would wait.
    old.inject_fault(kind="stall", delay_seconds=6)
    config.apply_settings(worker, outputs=build_output_entries(hook=old, archive=archive))
    deployment.wait_until(old.list_requests)
    config.apply_settings(worker, outputs=build_output_entries(hook=new, archive=archive))
    deployment.wait_until(new.count_records)
    deployment.wait_until_final(deployment.end_traffic())

    deployment.assert_delivered_once(read_destination(old) + read_destination(new))
    deployment.assert_delivered_once(read_destination(archive))


def test_broken_edit_changes_nothing_and_is_reported_until_it_is_corrected(deployment):
    port = find_free_port()
    deployment.start_live_traffic(20)
    config = LiveConfig(deployment, metrics_port=port)
    process = config.start_run("--queue_key", "from_flag")
    content = config.path.read_text()

    def get_status():
        result = run_program("status", "--json", "--app_config", config.path)
        return json.loads(result.stdout) | {"exit_code": result.returncode}

    config.path.write_text(f"sources: [signins\n{content}")
    deployment.wait_until(
        lambda: deployment.get_status().deployment.config_errors, RELOAD_TIMEOUT_SECONDS
    )
    deployment.wait_for_new_record()
    status = get_status()
    assert (status["exit_code"], len(status["feeds"])) == (1, 1)
    assert "not valid YAML" in status["config_errors"][0]
    assert "not valid YAML" in run_program("status", "--app_config", config.path).stdout
    assert "graph_exporter_config_reload_failed 1" in get_response(port, "/metrics").text
    assert sum("not reloaded" in message for _, message in get_warnings(process)) == 1

    config.apply_settings(process, metrics_port=None, sources="signins,alerts")
    deployment.wait_until(lambda: deployment.get_status().deployment.restart_settings)
    assert deployment.get_feed("alerts").config.queue.key == "from_flag:alerts"
    status = get_status()
    assert (status["exit_code"], status["config_errors"]) == (1, [])
    assert status["restart_settings"] == ["metrics_port"]
    assert 'required{setting="metrics_port"} 1' in get_response(port, "/metrics").text
    assert "to apply the config file's new metrics_port" in process.output

    process.process.send_signal(signal.SIGHUP)
    deployment.wait_until(lambda: process.output.count("new metrics_port") == 2)
    deployment.wait_until_final(deployment.end_traffic())
    deployment.assert_delivered_once(deployment.read_records("from_flag"))
    assert process.stop_process() == 0
    assert not deployment.get_status().deployment.config_problems
    assert "Traceback" not in process.output
