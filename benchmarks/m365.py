"""A backlog of Microsoft 365 audit blobs: one gevent worker, and a serial script."""

from benchmarks.measure import (
    compute_medians,
    create_deployment,
    measure_client,
    prepare_backlog,
    run_worker,
    start_peer,
)
from exporter.time_range import format_timestamp
from tests.deployment import QUEUE_KEY

SOURCE = "m365_exchange"
REQUESTS_PER_SECOND = 2000 / 60
LATENCY_SECONDS = 0.3
BLOB_COUNT, SMALL_BLOB_RECORDS = 2000, 20
SERIAL_BLOB_COUNT = 30
"""The serial script would need ten minutes for `BLOB_COUNT`."""
RACE_RECORD_COUNT, RACE_BLOB_RECORDS, ROUND_COUNT = 100_000, 500, 3
RATE = 50
HEADERS = ("measure", "result")


def generate_rows():
    yield from measure_throttled()
    yield from measure_unthrottled()


def run_script(deployment, start, end):
    record_count = deployment.graph.count_records(start, end, source=SOURCE)
    bounds = {"since": format_timestamp(start), "until": format_timestamp(end)}
    audience = deployment.graph.management_url
    peer = start_peer(deployment, "plain_m365", start, end, audience=audience, **bounds)
    result = measure_client(
        deployment,
        peer,
        record_count,
        start_export=lambda: deployment.redis.rpush("start", ""),
        is_finished=lambda: deployment.redis.llen(QUEUE_KEY) >= record_count,
    )
    peer.kill_process()
    return result


def measure_throttled(blob_count=BLOB_COUNT):
    with create_deployment() as deployment:
        graph, record_count = deployment.graph, blob_count * SMALL_BLOB_RECORDS
        start, _ = prepare_backlog(
            deployment, record_count, RATE, source=SOURCE, records_per_blob=SMALL_BLOB_RECORDS
        )
        graph.set_options(enforce_quota=True, management_latency_seconds=LATENCY_SECONDS)
        worker = run_worker(deployment, start, record_count, sources=SOURCE, rate_limit=None)
        requests = graph.get_requests()
        graph.set_options(enforce_quota=False)  # The worker has used the current minute's.
        script = run_script(
            deployment, start, start + SERIAL_BLOB_COUNT * SMALL_BLOB_RECORDS // RATE
        )

    success_count = sum(request.status == 200 for request in requests)
    request_rate = (success_count - 1) / (requests[-1].time - requests[0].time)
    label = f"{blob_count:,} blobs at {LATENCY_SECONDS * 1000:.0f} ms a request"
    yield f"{label}: share of the quota", f"{request_rate / REQUESTS_PER_SECOND:.1%}"
    yield "  requests per blob", f"{len(requests) / blob_count:.2f}"
    yield "  throttled requests", f"{len(requests) - success_count}"
    yield "  speed ÷ serial script", f"{worker.records_per_second / script.records_per_second:.1f}"


def measure_unthrottled(record_count=RACE_RECORD_COUNT, round_count=ROUND_COUNT):
    """The script's run ends at `record_count` records, so its duplicates count in its favor."""
    with create_deployment() as deployment:
        start, end = prepare_backlog(
            deployment,
            record_count,
            RATE,
            source=SOURCE,
            records_per_blob=RACE_BLOB_RECORDS,
            duplicate_fraction=0.02,
        )
        rounds = [
            (
                run_worker(deployment, start, record_count, sources=SOURCE),
                run_script(deployment, start, end),
            )
            for _ in range(round_count)
        ]
    worker, script = map(compute_medians, zip(*rounds, strict=True))
    for label, result in (("graph-exporter", worker), ("plain script", script)):
        yield f"unthrottled, {label}: {', '.join(result.HEADERS)}", ", ".join(result.format_cells())
    yield "  speed ÷ plain script", f"{worker.records_per_second / script.records_per_second:.1f}"
