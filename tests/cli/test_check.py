"""`graph-exporter check`."""

import json

import pytest

from exporter.emulator import ROLES, TENANT, TENANT_DOMAIN
from exporter.emulator.local import PrivateRedis, find_free_port
from tests.deployment import QUEUE_KEY
from tests.support import KEY_SPACE

SUCCESS_DETAIL = "the test request succeeded"


def parse_findings(result):
    return {finding["subject"]: finding for finding in json.loads(result.stdout)["checks"]}


def list_details(result, expected_result):
    findings = json.loads(result.stdout)["checks"]
    return [finding["detail"] for finding in findings if finding["result"] == expected_result]


def test_check_passes_a_valid_setup_with_one_small_request_per_source(deployment):
    deployment.start_redis("--appendonly", "yes")
    deployment.graph.update_tenant(roles={*ROLES, "Policy.Read.All"})
    result = deployment.run_cli("check", "--json", sources="signins,alerts,message_traces")
    requests = deployment.graph.get_requests()
    assert result.returncode == 0
    assert {finding["result"] for finding in parse_findings(result).values()} == {"ok"}
    assert [(request.top, request.status) for request in requests] == [(1, 200)] * 3
    assert not deployment.get_status().feeds


def test_check_continues_after_failures_and_names_each_remedy(deployment):
    deployment.start_redis("--maxmemory-policy", "allkeys-lru")
    deployment.redis.set(QUEUE_KEY, "a string")
    deployment.graph.update_tenant(roles=ROLES - {"SecurityAlert.Read.All"})
    deployment.graph.add_tenant("fabrikam.com")
    secret_id = "33333333-3333-4333-8333-333333333333"
    entry = {"name": "fabrikam", "tenant": "fabrikam.com", "client_secret": secret_id}
    result = deployment.run_cli("check", sources="alerts,signins", tenants=[entry])
    failures = "\n".join(line for line in result.stdout.splitlines() if line.startswith("failed"))
    assert result.returncode == 1
    for remedy in ("noeviction", "type string", "SecurityAlert.Read.All", "the secret's ID"):
        assert remedy in failures
    assert f"/signins: {SUCCESS_DETAIL}" in result.stdout
    assert secret_id not in result.stdout + result.stderr


def test_check_only_warns_of_throttling_cloud_persistence_and_conditional_access(deployment):
    deployment.graph.inject_fault(429, source="signins", retry_after=0.1)
    deployment.graph.inject_fault(400, source="alerts")
    result = deployment.run_cli("check", "--json", sources="signins,alerts", cloud="china")
    warnings = list_details(result, "warning")
    assert result.returncode == 0
    for text in ("429", "the cloud china", "appendonly", "Policy.Read.ConditionalAccess"):
        assert sum(text in warning for warning in warnings) == 1


def test_check_shares_the_workers_rate_limit_and_skips_an_exhausted_one(deployment):
    deployment.settings["rate_limit"] = "1/60s"
    first, second = deployment.run_cli("check"), deployment.run_cli("check")
    assert SUCCESS_DETAIL in first.stdout
    assert "quota is exhausted" in second.stdout
    assert (second.returncode, len(deployment.graph.get_requests())) == (0, 1)


def test_check_tests_graph_without_redis_and_still_spaces_its_requests(deployment):
    deployment.redis_server.kill_process()
    result = deployment.run_cli(
        "check", "--json", sources="signins,provisioning", rate_limit="1/1s"
    )
    first, second = deployment.graph.get_requests()
    assert result.returncode == 1
    assert "cannot be reached" in parse_findings(result)["Redis"]["detail"]
    assert second.time - first.time > 0.5


def test_check_tests_redis_without_credentials_and_exits_with_2(deployment):
    result = deployment.run_cli("check", "--json", client_secret=None)
    assert result.returncode == 2
    assert "client_secret is not set" in result.stderr
    assert parse_findings(result)["Redis"]["result"] == "ok"


def test_check_reports_an_invalid_setting_as_json(deployment):
    result = deployment.run_cli("check", "--json", timelag="soon")
    assert result.returncode == 2
    assert "timelag ('soon' from" in parse_findings(result)["settings"]["detail"]


def test_check_and_status_fail_when_redis_cannot_save_to_disk(deployment):
    server = deployment.start_redis("--save", "3600 1")
    (server.log_path.parent / "dump.rdb").mkdir()
    deployment.redis.bgsave()
    deployment.wait_until(lambda: deployment.redis.info()["rdb_last_bgsave_status"] == "err")
    result = deployment.run_cli("check", "--json")
    [failure] = list_details(result, "failed")
    assert (result.returncode, "MISCONF" in failure) == (1, True)
    assert SUCCESS_DETAIL in list_details(result, "ok")
    status = deployment.get_status_json()
    assert (status["exit_code"], status["redis_error"]) == (1, failure)
    assert "MISCONF" in deployment.run_cli("status").stderr


def test_check_fails_when_redis_refuses_multi_key_scripts(deployment):
    deployment.start_redis("--cluster-enabled", "yes", "--cluster-port", str(find_free_port()))
    deployment.redis.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
    deployment.wait_until(lambda: deployment.redis.cluster("INFO")["cluster_state"] == "ok")
    deployment.redis.execute_command("ACL SETUSER default -info")  # As behind a proxy.
    result = deployment.run_cli("check", "--json")
    assert result.returncode == 1
    assert any(
        "(CROSSSLOT); set key_prefix" in failure for failure in list_details(result, "failed")
    )


def test_check_fails_on_a_ledger_in_a_newer_format(deployment):
    deployment.redis.hset(KEY_SPACE.get_global_key("meta"), "format", 99)
    result = deployment.run_cli("check", "--json")
    [failure] = list_details(result, "failed")
    assert (result.returncode, "newer graph-exporter" in failure) == (1, True)


@pytest.mark.parametrize(
    ("worker_tenant", "checked_tenant"), [(TENANT, TENANT_DOMAIN), (TENANT_DOMAIN, TENANT)]
)
def test_check_fails_while_running_workers_use_another_queue(
    deployment, worker_tenant, checked_tenant
):
    deployment.add_backlog(1, 1)
    worker = deployment.start_worker(tenant=worker_tenant)
    deployment.wait_until_delivered()
    assert deployment.run_cli("check", tenant=checked_tenant).returncode == 0
    for overrides in [
        {"tenant": worker_tenant, "queue_type": "channel"},
        {"tenant": checked_tenant, "queue_key": "other"},
    ]:
        result = deployment.run_cli("check", "--json", **overrides)
        [failure] = list_details(result, "failed")
        assert result.returncode == 1
        assert f"running workers send this feed to the list {QUEUE_KEY}" in failure
    worker.stop_process()
    assert deployment.run_cli("check", queue_key="other").returncode == 0


def test_check_fails_only_the_tenant_whose_credential_file_is_unreadable(deployment):
    deployment.graph.add_tenant("fabrikam.com")
    entry = {"name": "fabrikam", "tenant": "fabrikam.com", "client_secret_file": "hush"}
    result = deployment.run_cli("check", "--json", tenants=[entry])
    findings = parse_findings(result)
    assert result.returncode == 1
    assert findings["authentication to fabrikam"]["result"] == "failed"
    assert "client_secret_file" in findings["authentication to fabrikam"]["detail"]
    assert findings[f"{TENANT}/signins"]["result"] == "ok"
    assert "hush" not in result.stdout + result.stderr


def test_check_fails_on_two_spellings_of_a_tenant_with_a_common_source(deployment):
    entry = {"name": "second", "tenant": TENANT_DOMAIN}
    result = deployment.run_cli("check", "--json", tenants=[entry])
    [failure] = list_details(result, "failed")
    assert (result.returncode, "the same tenant" in failure) == (1, True)
    assert deployment.run_cli("check", tenants=[entry | {"sources": "alerts"}]).returncode == 0


@pytest.mark.parametrize(("tenant_count", "is_overloaded"), [(20, False), (750, True)])
def test_check_warns_when_the_app_quota_cannot_carry_idle_feeds(
    deployment, tenant_count, is_overloaded
):
    entries = [{"name": f"t{index}", "tenant": f"t{index}.com"} for index in range(tenant_count)]
    overrides = {"tenants": entries, "stream_frame": 30, "rate_limit": None}
    result = deployment.run_cli("check", "--json", "--tenant-name", TENANT, **overrides)
    assert result.returncode == 0
    assert ("quota" in parse_findings(result)) == is_overloaded


@pytest.mark.parametrize("scheme", ["redis", "amqp"])
def test_check_tries_a_separate_broker(deployment, tmp_path, scheme):
    def check_broker():
        environment = {"CELERY_BROKER_URL": f"{scheme}://:hunter2@127.0.0.1:{broker.port}/0"}
        result = deployment.run_cli("check", "--json", environment=environment)
        assert "hunter2" not in result.stdout + result.stderr
        finding = parse_findings(result)["broker"]
        assert result.returncode == (finding["result"] == "failed")
        return finding

    with PrivateRedis(tmp_path / "broker", "--requirepass", "hunter2") as broker:
        if scheme == "redis":
            assert check_broker()["result"] == "ok"
    finding = check_broker()
    assert finding["result"] == "failed"
    assert "Connection refused" in finding["detail"]
    assert "CELERY_BROKER_URL" in finding["detail"]
