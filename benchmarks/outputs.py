"""From the unthrottled emulator to each output: one gevent worker, and a plain script."""

import shutil
import time
from contextlib import contextmanager

from benchmarks.measure import (
    Result,
    add_tenants,
    create_deployment,
    get_cpu_seconds,
    get_peak_memory_mb,
    measure_client,
    prepare_backlog,
    replace_redis,
    start_peer,
    start_ready_worker,
    sum_counter,
    wait_for_first_reads,
)
from benchmarks.race import format_ratios
from exporter.emulator.destinations import DestinationEmulator
from tests.deployment import QUEUE_KEY

RECORD_COUNT = 50_000
OUTPUT_TYPES = ("file", "splunk_hec", "elasticsearch")
BATCH_TIMEOUT_SECONDS = 0.1
"""Otherwise the wait for the last, partial batch would be a large part of each figure."""
HEADERS = ("case", *Result.HEADERS, "records/s ÷ plain", "CPU ÷ plain")


def generate_rows():
    with create_deployment() as deployment:
        deployment.settings["max_queue_length"] = None
        start, end = prepare_backlog(deployment, RECORD_COUNT)
        for output_type in OUTPUT_TYPES:
            yield from compare_clients(deployment, start, end, output_type)
        yield from compare_clients(deployment, start, end, "splunk_hec", latency_seconds=0.1)
    with create_deployment() as deployment:
        deployment.settings["max_queue_length"] = None
        start, _ = prepare_backlog(deployment, 10 * RECORD_COUNT)
        result = measure_output(deployment, start, 10 * RECORD_COUNT, "file")
        yield "file, ten times the backlog", *result.format_cells(), "", ""
    yield from measure_fleet()


def compare_clients(deployment, start, end, output_type, **options):
    label = output_type + (", 100 ms away" if options else "")
    plain = measure_plain_script(deployment, start, end, output_type, **options)
    result = measure_output(deployment, start, RECORD_COUNT, output_type, **options)
    yield label, *result.format_cells(), *format_ratios(result, plain)[:2]
    yield "  plain script", *plain.format_cells(), "", ""


@contextmanager
def open_destination(deployment, output_type, **options):
    """Yield an entry of `outputs`, for a destination that is empty."""
    entry = {"name": output_type, "batch_timeout": BATCH_TIMEOUT_SECONDS}
    if output_type == "file":
        directory = deployment.directory / "archive"
        yield entry | {"type": "file", "path": str(directory)}
        shutil.rmtree(directory)
    else:
        with DestinationEmulator(output_type, keep_records=False, **options) as emulator:
            yield entry | emulator.output_entry


def measure_plain_script(deployment, start, end, output_type, **options):
    with open_destination(deployment, output_type, **options) as entry:
        peer = start_peer(deployment, "plain_output", start, end, output=entry)
        result = measure_client(
            deployment,
            peer,
            RECORD_COUNT,
            start_export=lambda: deployment.redis.rpush("start", ""),
            is_finished=lambda: deployment.redis.llen(QUEUE_KEY),
        )
        peer.kill_process()
    return result


def measure_output(deployment, start, record_count, output_type, **options):
    replace_redis(deployment)
    with open_destination(deployment, output_type, **options) as entry:
        worker = start_ready_worker(deployment, outputs=[entry])
        result = measure_forwarding(deployment, worker, start, record_count, [output_type])
        worker.kill_process()
    return result


def measure_forwarding(deployment, worker, start, record_count, output_names):
    """Measure a backfill of all feeds to `start`, until each output has confirmed its records."""
    feed_ids = deployment.scripts.list_feed_ids()

    def is_finished():
        time.sleep(len(feed_ids) / 1000)  # Each poll costs Redis a command per feed.
        counts = (sum_counter(deployment, feed_ids, f"forwarded:{name}") for name in output_names)
        return all(count >= record_count for count in counts)

    return measure_client(
        deployment,
        worker,
        record_count,
        start_export=lambda: deployment.admin.start_backfill(feed_ids, start),
        is_finished=is_finished,
    )


def measure_fleet(feed_count=300, records_per_feed=100, idle_seconds=10):
    with (
        create_deployment() as deployment,
        open_destination(deployment, "file") as file_entry,
        open_destination(deployment, "splunk_hec") as splunk_entry,
    ):
        for tenant in add_tenants(deployment, feed_count):
            start, _ = prepare_backlog(deployment, records_per_feed, rate=1, tenant=tenant)
        worker = deployment.start_worker(outputs=[file_entry, splunk_entry])
        deployment.wait_until(lambda: deployment.scripts.count_feeds() == feed_count)
        wait_for_first_reads(deployment)
        label = f"{feed_count} feeds, two outputs"
        record_count, names = feed_count * records_per_feed, ["file", "splunk_hec"]
        result = measure_forwarding(deployment, worker, start - 60, record_count, names)
        yield label, *result.format_cells(), "", ""

        processes = worker, deployment.redis_server
        initial_seconds = list(map(get_cpu_seconds, processes))
        time.sleep(idle_seconds)
        shares = [
            f"{(get_cpu_seconds(process) - initial) / idle_seconds:.1%} of a core"
            for process, initial in zip(processes, initial_seconds, strict=True)
        ]
        yield "  idle", "", *shares, f"{get_peak_memory_mb(worker):.0f}", "", ""
        worker.kill_process()
