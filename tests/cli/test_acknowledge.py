"""`graph-exporter acknowledge`."""

from exporter.time_range import format_timestamp
from tests.cli.support import run_command, run_json


def test_gap_needs_attention_until_it_is_acknowledged(deployment):
    def get_signins_feed():
        return deployment.get_status_json()["feeds"][1]

    start, _ = deployment.add_backlog(3600, 0.01)
    deployment.settings["sources"] = "alerts,signins"
    deployment.start_beat()
    deployment.start_worker()
    deployment.wait_until_delivered()
    deployment.graph.inject_fault("retention_error", source="signins", retention_start=start)
    run_command(deployment, "backfill", "--source", "signins", "--since", "2h")
    deployment.wait_until(lambda: get_signins_feed()["cause"] == "gap")
    [gap] = get_signins_feed()["gaps"]
    assert (gap["until"], gap["acknowledged"]) == (format_timestamp(start), False)
    status = run_command(deployment, "status")
    assert status.returncode == 1
    assert f"{gap['reason']} (recorded {gap['recorded_at']})" in status.stdout
    assert "1 gap, 1 unacknowledged." in status.stdout

    result = run_command(deployment, "acknowledge", "--source", "alerts")
    assert result.stdout.endswith("/alerts: nothing to acknowledge\n")
    assert get_signins_feed()["needs_attention"]
    rows = run_json(deployment, "acknowledge")["feeds"]
    assert [(row["gaps"], row["silence"]) for row in rows] == [(0, False), (1, False)]
    deployment.wait_until(lambda: get_signins_feed()["state"] == "ok")
    assert get_signins_feed()["gaps"] == [gap | {"acknowledged": True}]
    assert "1 gap. " in run_command(deployment, "status").stdout
