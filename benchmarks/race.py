"""150,000 sign-ins from the unthrottled emulator: one gevent worker, and its peers."""

import signal
from collections import defaultdict

from benchmarks.measure import (
    Result,
    compute_medians,
    create_deployment,
    measure_client,
    prepare_backlog,
    replace_redis,
    run_peer,
)
from exporter.time_range import format_timestamp
from tests.deployment import QUEUE_KEY
from tests.support import extract_commit

RECORD_COUNT = 150_000
WORKER, PLAIN_SCRIPT = "graph-exporter", "plain script"
PEERS = {PLAIN_SCRIPT: ("plain", 1), "dlt": ("dlt_rest", 1), "msgraph-sdk": ("msgraph_sdk", 30)}
"""Each peer's module, and the divisor of its backlog: the SDK needs minutes for all of it."""

HEADERS = ("median", *Result.HEADERS, "records/s ÷ plain", "CPU ÷ plain")


def generate_rows(baseline, round_count, plain_only, chart_path):
    peers = {PLAIN_SCRIPT: PEERS[PLAIN_SCRIPT]} if plain_only else PEERS
    results = run_rounds(round_count, baseline, peers)
    if chart_path:
        draw_chart({label: results[label] for label in (WORKER, *peers)}, chart_path)
    for label, result in results.items():
        yield label, *result.format_cells(), *format_ratios(result, results[PLAIN_SCRIPT])[:2]
    if baseline:
        yield f"{WORKER} ÷ {baseline}", *format_ratios(results[WORKER], results[baseline])


def format_ratios(result, reference):
    return [f"{a / b:.2f}" if b else "" for a, b in zip(result, reference, strict=True)]


def run_rounds(round_count, baseline, peers):
    """Run each client once per round, and return the medians by label."""
    runs = defaultdict(list)
    with create_deployment() as deployment:
        start, end = prepare_backlog(deployment, RECORD_COUNT)
        source_trees = [(WORKER, None)]
        if baseline:
            source_trees += [
                (baseline, extract_commit(baseline, deployment.directory / "baseline"))
            ]
        for _ in range(round_count):
            for label, source_tree in source_trees:
                runs[label].append(run_revision(deployment, source_tree, start))
            source_trees.reverse()  # Neither revision always runs first.
            for label, (module_name, divisor) in peers.items():
                peer_start = end - (end - start) // divisor
                runs[label].append(run_peer(deployment, module_name, peer_start, end))
    return {label: compute_medians(results) for label, results in runs.items()}


def run_revision(deployment, source_tree, start):
    """Measure the worker of `source_tree` through its CLI, which works for any ledger format."""
    deployment.source_tree = source_tree
    replace_redis(deployment)
    deployment.graph.clear_requests()
    worker = deployment.start_worker()

    def is_ready():
        if not deployment.graph.get_requests():
            return False
        [feed] = deployment.get_status_json()["feeds"]
        return not any(feed["owed_seconds"].get(label) for label in ("fresh", "backlog"))

    def start_backfill():
        # The worker is suspended so that the CLI process takes no CPU time from the measurement.
        worker.send_group_signal(signal.SIGSTOP)
        result = deployment.run_cli("backfill", "--since", format_timestamp(start), "--no-wait")
        assert result.returncode == 0, result.stderr
        worker.send_group_signal(signal.SIGCONT)

    deployment.wait_until(is_ready, description="the first reads")
    result = measure_client(
        deployment,
        worker,
        RECORD_COUNT,
        start_export=start_backfill,
        is_finished=lambda: deployment.redis.llen(QUEUE_KEY) >= RECORD_COUNT,
    )
    worker.kill_process()
    deployment.assert_delivered_once()
    return result


def draw_chart(results, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2), layout="constrained")
    axes = figure.subplots()
    colors = ["#1f6feb" if label == WORKER else "#9aa4af" for label in results]
    rates = [result.records_per_second for result in results.values()]
    bars = axes.barh(list(results), rates, color=colors)
    axes.bar_label(bars, [result.format_cells()[0] for result in results.values()], padding=4)
    axes.set(title="Sign-ins per second into Redis, from the unthrottled emulator", xticks=[])
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
