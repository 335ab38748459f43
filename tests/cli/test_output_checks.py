"""`check` tries each output, and warns of a list that tenants share."""

import json

from exporter.emulator import TENANT
from exporter.emulator.destinations import DestinationEmulator
from tests.destinations import build_output_entries


def run_check(deployment, **overrides):
    result = deployment.run_cli("check", "--json", **overrides)
    checks = json.loads(result.stdout)["checks"]
    return result.returncode, {each["subject"]: each for each in checks}


def test_check_tries_each_output_and_writes_no_record(deployment):
    splunk = deployment.enter_context(DestinationEmulator("splunk_hec"))
    outputs = build_output_entries(archive=deployment.directory / "archive", siem=splunk)
    splunk.set_token("rotated")

    exit_code, checks = run_check(deployment, outputs=outputs)

    assert exit_code == 1
    assert (checks["output archive"]["result"], checks["output siem"]["result"]) == ("ok", "failed")
    assert "token" in checks["output siem"]["detail"]
    assert not (deployment.directory / "archive").exists()


def test_check_warns_when_two_tenants_share_a_list(deployment):
    deployment.graph.add_tenant("b.example")
    tenants = [
        {"name": "a", "tenant": TENANT, "queue_key": "shared"},
        {"name": "b", "tenant": "b.example", "queue_key": "shared"},
    ]

    exit_code, checks = run_check(deployment, tenant=None, tenants=tenants)

    assert (exit_code, checks["shared list"]["result"]) == (0, "warning")
    assert "a, b share the list shared" in checks["shared list"]["detail"]
