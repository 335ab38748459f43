"""The alert rules, the dashboard and docs/operate.rst agree with the code."""

import json
import re
from typing import get_args

import pytest
import yaml

from exporter.emulator.local import find_free_port
from exporter.ledger.subscription_models import OutputState
from exporter.monitoring.metrics import build_metrics
from exporter.monitoring.models import EXPECTED_CAUSES, Cause
from tests.destinations import build_output_entries
from tests.monitoring.metrics_client import MonitoredWorker, get_response
from tests.monitoring.status_builders import build_snapshot, build_status
from tests.support import REPOSITORY_ROOT

RULES_TEXT = (REPOSITORY_ROOT / "config/prometheus/alerts.yaml").read_text()
RULE_TESTS_TEXT = (REPOSITORY_ROOT / "config/prometheus/alerts.test.yaml").read_text()
DASHBOARD_TEXT = (REPOSITORY_ROOT / "config/prometheus/dashboard.json").read_text()
DOCS_TEXT = (REPOSITORY_ROOT / "docs/operate.rst").read_text()
RULES = [rule for group in yaml.safe_load(RULES_TEXT)["groups"] for rule in group["rules"]]

CAUSES = set(get_args(Cause.__value__))
CAUSES_BY_DEDICATED_METRIC = {
    "graph_exporter_redis_writable": "redis_error",
    "graph_exporter_quota_share": "over_quota",
    "graph_exporter_unacknowledged_gaps": "gap",
    "graph_exporter_output_dead_letters": "dead_letters",
}


def find_metric_names(text):
    return set(re.findall(r"\bgraph_exporter_\w+", text))


def find_alert_names(text):
    return set(re.findall(r"GraphExporter\w+", text))


def find_causes(expression):
    """Return the causes that a rule's `expression` selects, by label or by a dedicated metric."""
    selectors = re.findall(r'cause=~?"([^"]+)"', expression)
    causes = {cause for selector in selectors for cause in selector.split("|")}
    return causes | {c for name, c in CAUSES_BY_DEDICATED_METRIC.items() if name in expression}


ALERTS_BY_CAUSE = {cause: rule["alert"] for rule in RULES for cause in find_causes(rule["expr"])}


def test_exactly_the_causes_that_need_attention_have_a_rule():
    assert ALERTS_BY_CAUSE.keys() == CAUSES - EXPECTED_CAUSES


def test_every_cause_and_every_alert_has_a_promtool_test():
    assert set(re.findall(r"name: (\w+) fires (\w+)", RULE_TESTS_TEXT)) == ALERTS_BY_CAUSE.items()
    assert find_alert_names(RULE_TESTS_TEXT) == find_alert_names(RULES_TEXT)


def test_every_alert_has_a_summary_and_a_remedy():
    assert {tuple(rule["annotations"]) for rule in RULES} == {("summary", "remedy")}


def test_docs_give_every_cause_with_its_alert_and_every_alert_with_its_delay():
    rows = re.findall(
        r"(?m)^   \* - (``.*) \(\w+\)\n(?s:.*?)\n     - ?(\w*)(?: \(\w+\))?$", DOCS_TEXT
    )
    documented = {cause: alert for causes, alert in rows for cause in re.findall(r"\w+", causes)}
    assert documented == dict.fromkeys(CAUSES, "") | ALERTS_BY_CAUSE
    documented_delays = set(re.findall(r"(GraphExporter\w+)(?: \((\w+)\))?", DOCS_TEXT))
    assert documented_delays == {(rule["alert"], rule.get("for", "")) for rule in RULES}


def test_rules_and_dashboard_use_only_served_metrics_and_docs_list_all():
    snapshot = build_snapshot(outputs={"siem": OutputState()}, counters={"newest_record_at": 1})
    families = build_metrics(build_status(snapshot, restart_settings=("redis_url",)))
    served_names = {sample.name for family in families for sample in family.samples}
    served_names.add("graph_exporter_redis_up")  # The collector adds it.
    assert set() < find_metric_names(RULES_TEXT) <= served_names
    assert set() < find_metric_names(DASHBOARD_TEXT) <= served_names
    assert find_metric_names(DOCS_TEXT) == served_names


@pytest.mark.validate
def test_each_dashboard_query_returns_data_and_counts_no_worker_twice(deployment, tmp_path):
    _, end = deployment.add_backlog(10, 10)
    deployment.settings |= {"rereads": "1h", "stream_frame": 30}
    (tmp_path / "file").touch()  # The output fails, so the records stay in the queue.
    deployment.settings["outputs"] = build_output_entries(archive=tmp_path / "file")
    targets = [f"127.0.0.1:{MonitoredWorker(deployment).port}" for _ in range(2)]
    deployment.wait_until_complete(end)
    job = {"job_name": "graph", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    port = find_free_port()
    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=prometheus"]
    flags += [f"--web.listen-address=127.0.0.1:{port}"]
    deployment.start_process("prometheus", ["prometheus", *flags])

    def run_query(query):
        query = re.sub(r"\$(tenant|source)", ".*", query).replace("$__rate_interval", "1m")
        response = get_response(port, "/api/v1/query", query=query)
        series = response.json()["data"]["result"] if response else []
        return [float(each["value"][1]) for each in series]

    deployment.wait_until(
        lambda: len(run_query("rate(graph_exporter_redis_up[1m])")) == 2,
        description="two scrapes of each worker",
    )
    panels = json.loads(DASHBOARD_TEXT)["panels"]
    values = {panel["title"]: run_query(panel["targets"][0]["expr"]) for panel in panels}
    assert all(values.values()), values
    assert values["Queue length"] == [100]
    assert values["Workers"] == [2]
    assert values["Feeds by state"] == [1]
