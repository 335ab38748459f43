"""Memory, latency and idle CPU, which must not grow with the backlog."""

import json
import time
from statistics import median, quantiles

from benchmarks.measure import (
    create_deployment,
    get_cpu_seconds,
    get_peak_memory_mb,
    measure_backfill,
    measure_client,
    prepare_backlog,
    replace_redis,
    run_worker,
    start_ready_worker,
    sum_counter,
)
from exporter.time_range import TimeRange, parse_timestamp
from tests.deployment import QUEUE_KEY
from tests.support import KEY_SPACE

RECORD_COUNT = 150_000
HEADERS = ("measure", "result")


def generate_rows():
    yield from measure_rereads()
    yield from measure_peak_memory()
    yield from measure_digest_size()
    yield from measure_dense_second()
    yield from measure_live_delay()
    yield from measure_idle_processes()


def list_digest_keys(deployment):
    return deployment.redis.keys(KEY_SPACE.get_feed_key("*", "digests", "*"))


def measure_rereads():
    cpu_ratios, call_durations_ms = [], []
    with create_deployment() as deployment:
        start, end = prepare_backlog(deployment, RECORD_COUNT)
        for _ in range(3):
            replace_redis(deployment)
            worker = start_ready_worker(deployment)
            deployment.redis.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 10_000)
            first_read = measure_backfill(deployment, worker, start, RECORD_COUNT)
            slow_calls = deployment.redis.slowlog_get(10_000)
            call_durations_ms += [call["duration"] / 1000 for call in slow_calls]
            reread = measure_reread(deployment, worker, TimeRange(start, end))
            cpu_ratios.append(reread.client_cpu_us / first_read.client_cpu_us)
            worker.kill_process()
    yield "CPU of a re-read of delivered records ÷ a first read's", f"{median(cpu_ratios):.2f}"
    yield "longest Redis call in three backfills", f"{max(call_durations_ms, default=1):.1f} ms"


def measure_reread(deployment, worker, time_range):
    """Trigger an immediate re-read: start a replay, and restore the digests that it deletes."""
    admin, feed_ids = deployment.admin, [deployment.get_feed().config.id]
    admin.set_paused(feed_ids, is_paused=True)
    dumps = {key: deployment.redis.dump(key) for key in list_digest_keys(deployment)}
    admin.start_replay(feed_ids, time_range)
    for key, dump in dumps.items():
        deployment.redis.restore(key, 0, dump, replace=True)
    final_count = sum_counter(deployment, feed_ids, "duplicates") + RECORD_COUNT
    result = measure_client(
        deployment,
        worker,
        RECORD_COUNT,
        start_export=lambda: admin.set_paused(feed_ids, is_paused=False),
        is_finished=lambda: sum_counter(deployment, feed_ids, "duplicates") >= final_count,
    )
    assert deployment.redis.llen(QUEUE_KEY) == RECORD_COUNT
    return result


def measure_peak_memory(seconds=15):
    record_counts = RECORD_COUNT, 10 * RECORD_COUNT
    worker_peaks, no_consumer_peaks, no_store_peaks = [], [], []

    def measure_redis_peak_mb(deployment, *arguments, **options):
        replace_redis(deployment)
        worker = deployment.start_worker(*arguments, **options)
        time.sleep(seconds)
        worker.kill_process()
        return deployment.redis.info("memory")["used_memory_peak"] / 1e6

    for record_count in record_counts:
        with create_deployment() as deployment:
            start, _ = prepare_backlog(deployment, record_count)
            worker_peaks.append(run_worker(deployment, start, record_count).peak_memory_mb)
            deployment.set_start_from(start)
            no_consumer_peaks.append(measure_redis_peak_mb(deployment, max_queue_length=None))
            no_store_peaks.append(
                measure_redis_peak_mb(deployment, "-Q", "graph.map,graph.fetch", lease=5)
            )
    for label, peaks in [
        ("peak worker memory", worker_peaks),
        ("peak Redis memory, consumer stopped", no_consumer_peaks),
        ("peak Redis memory, store queue unserved", no_store_peaks),
    ]:
        yield (
            "{}, {:,} and {:,} records".format(label, *record_counts),
            "{:.0f} and {:.0f} MB".format(*peaks),
        )


def measure_digest_size():
    for rate in 10, 100, 1000:
        record_count = min(RECORD_COUNT, 3600 * rate)
        with create_deployment() as deployment:
            start, _ = prepare_backlog(deployment, record_count, rate, record_size=200)
            run_worker(deployment, start, record_count)
            keys = list_digest_keys(deployment)
            byte_count = sum(deployment.redis.memory_usage(key, samples=0) for key in keys)
            run_worker(deployment, start, record_count, rereads="30m")
            remaining_key_count = len(list_digest_keys(deployment))
        yield (
            f"digests at {rate} records/s; keys after the last read",
            f"{byte_count / record_count:.1f} B a record; {remaining_key_count}",
        )


def measure_dense_second():
    cpu_us = []
    for seconds in 1, 150:
        with create_deployment() as deployment:
            start, _ = prepare_backlog(deployment, RECORD_COUNT, rate=RECORD_COUNT // seconds)
            cpu_us.append(run_worker(deployment, start, RECORD_COUNT).redis_cpu_us)
    yield (
        f"Redis CPU of {RECORD_COUNT:,} records in 1 s ÷ in 150 s",
        "{:.2f} ({:.1f} and {:.1f} µs a record)".format(cpu_us[0] / cpu_us[1], *cpu_us),
    )


def measure_live_delay(seconds=60):
    timelag, period = 2, 6
    with create_deployment() as deployment:
        deployment.start_beat()
        start_ready_worker(
            deployment, timelag=timelag, stream_frame=period // 2, queue_type="stream"
        )
        deployment.wait_until_complete(deployment.start_live_traffic(200) + seconds, seconds + 30)
        delays = [
            int(entry_id.split(b"-")[0]) / 1000
            - parse_timestamp(json.loads(fields[b"body"])["createdDateTime"])
            - timelag
            for entry_id, fields in deployment.redis.xrange(QUEUE_KEY)
        ]
    label = f"p99 of the delay beyond timelag, period {period} s"
    yield label, f"{quantiles(delays, n=100)[-1]:.1f} s"


def measure_idle_processes(seconds=60):
    with create_deployment() as deployment:
        processes = {"beat": deployment.start_beat(), "worker": start_ready_worker(deployment)}
        deployment.wait_until(lambda: deployment.get_status().deployment.is_beat_running)
        initial_cpu_seconds = {name: get_cpu_seconds(each) for name, each in processes.items()}
        time.sleep(seconds)
        for name, process in processes.items():
            core_share = (get_cpu_seconds(process) - initial_cpu_seconds[name]) / seconds
            yield (
                f"idle {name}: share of a core; memory",
                f"{core_share:.2%}; {get_peak_memory_mb(process):.0f} MB",
            )
