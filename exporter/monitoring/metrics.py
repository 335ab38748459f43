"""Converts the deployment's status to Prometheus metrics.

Each scrape reads the ledger, so every worker reports the same values, on any pool.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from redis import RedisError

from exporter.ledger.scripts import ScriptRunner
from exporter.monitoring.health import is_unconfigured
from exporter.monitoring.models import DeploymentStatus, FeedStatus, State
from exporter.monitoring.status import read_status

NAME_PREFIX = "graph_exporter_"
STATES = get_args(State.__value__)


class FeedMetric(NamedTuple):
    name: str
    """A name that ends in `_total` is a counter, and any other a gauge."""
    help: str
    get_value: Callable[[FeedStatus], float | Mapping[str, int] | None]
    """Returns the values by `label` if that is set, or None if the feed has no sample."""
    label: str | None = None
    """A third label, after `tenant` and `source`."""


# A counter's known label values start at 0, because rate() misses the first value of a new series.
FEED_METRICS = (
    FeedMetric(
        "state",
        "1 for the feed's current state.",
        lambda feed: {state: int(state == feed.health.state) for state in STATES},
        label="state",
    ),
    # One series per feed, where one per cause would be 25.
    FeedMetric(
        "needs_attention",
        "1 if the cause of the feed's current state needs an operator.",
        lambda feed: {feed.health.cause or "none": int(feed.health.needs_attention)},
        label="cause",
    ),
    FeedMetric(
        "lag_seconds",
        "Now minus the time up to which everything was read once.",
        lambda feed: feed.lag_seconds,
    ),
    FeedMetric(
        "live_lag_seconds",
        "The lag, excluding backfills and replays.",
        lambda feed: feed.live_lag_seconds,
    ),
    FeedMetric(
        "reread_lag_seconds",
        "For how long the oldest last re-read has been due.",
        lambda feed: feed.reread_lag_seconds,
    ),
    FeedMetric(
        "consumer_lag_seconds",
        "For how long the queue has held records while its consumer took none.",
        lambda feed: feed.consumer_lag_seconds,
    ),
    FeedMetric(
        "final_until_timestamp_seconds",
        "The Unix time up to which everything has had its last re-read.",
        lambda feed: feed.final_until,
    ),
    FeedMetric(
        "newest_record_timestamp_seconds",
        "The Unix time of the newest record that was delivered.",
        lambda feed: feed.get_counter("newest_record_at") or None,
    ),
    FeedMetric(
        "records_delivered_total",
        "Records appended to the record queue.",
        lambda feed: feed.get_counter("delivered"),
    ),
    FeedMetric(
        "records_late_total",
        "Records that only a re-read found, by its delay in seconds.",
        lambda feed: (
            dict.fromkeys(map(str, feed.config.reread_delays), 0)
            | feed.get_labeled_counters("late")
        ),
        label="delay",
    ),
    FeedMetric(
        "records_duplicate_total",
        "Records read again and dropped.",
        lambda feed: feed.get_counter("duplicates"),
    ),
    FeedMetric("gaps", "Time ranges whose records may be missing.", lambda feed: len(feed.gaps)),
    FeedMetric("gap_seconds", "The total duration of the gaps.", lambda feed: feed.gap_seconds),
    FeedMetric(
        "unacknowledged_gaps",
        "Gaps that no operator has requested or acknowledged.",
        lambda feed: len(feed.unacknowledged_gaps),
    ),
    FeedMetric(
        "requests_total",
        "Requests to Graph by HTTP status, or error for those without a response.",
        lambda feed: (
            dict.fromkeys(["200", "429", "error"], 0) | feed.get_labeled_counters("requests")
        ),
        label="status",
    ),
    FeedMetric(
        "quota_waits_total",
        "Times that a request waited for quota.",
        lambda feed: feed.get_counter("quota_waits"),
    ),
    FeedMetric(
        "quota_share",
        "The demand on the feed's most loaded quota, as a fraction of its limit.",
        lambda feed: feed.quota_share,
    ),
    FeedMetric(
        "owed_seconds",
        "Time that awaits a read, by priority class.",
        lambda feed: feed.pending_seconds_by_label,
        label="lane",
    ),
    FeedMetric(
        "queue_length",
        "Records that the consumer has not taken.",
        lambda feed: feed.snapshot.queue.length,
    ),
    FeedMetric(
        "output_up",
        "0 if the output fails, stalls, has no worker, or has paused at its limit of dead letters.",
        lambda feed: {each.name: int(each.is_up) for each in feed.outputs},
        label="output",
    ),
    FeedMetric(
        "output_pending_records",
        "Records in the feed's stream that the output has not confirmed.",
        lambda feed: {each.name: each.state.pending_count for each in feed.outputs},
        label="output",
    ),
    FeedMetric(
        "output_lag_seconds",
        "For how long the oldest unconfirmed record has been in the stream.",
        lambda feed: {each.name: each.state.lag_seconds for each in feed.outputs},
        label="output",
    ),
    FeedMetric(
        "output_dead_letters",
        "Records that the output has rejected, and that await a retry or a purge.",
        lambda feed: {each.name: each.state.dead_letter_count for each in feed.outputs},
        label="output",
    ),
    FeedMetric(
        "output_records_total",
        "Records that the output has accepted.",
        lambda feed: {
            each.name: feed.get_counter(f"forwarded:{each.name}") for each in feed.outputs
        },
        label="output",
    ),
)


class LedgerCollector:
    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts

    def collect(self) -> Iterator[Metric]:
        try:
            status = read_status(self._scripts)
        except RedisError:
            status = None
        yield _build_gauge("redis_up", "1 if the ledger can be read.", status is not None)
        if status is not None:
            yield from build_metrics(status)


def build_metrics(status: DeploymentStatus) -> Iterator[Metric]:
    deployment = status.deployment
    yield _build_gauge(
        "redis_writable",
        "0 if Redis refuses writes or multi-key scripts.",
        deployment.redis_error is None,
    )
    yield _build_gauge("workers", "Workers that are running.", deployment.worker_count)
    yield _build_gauge(
        "lost_workers",
        "Workers whose heartbeat expired in the last 15 minutes without a shutdown.",
        deployment.lost_worker_count,
    )
    yield _build_gauge("beat_up", "1 if a beat is running.", deployment.is_beat_running)
    yield _build_gauge(
        "unreadable_feeds",
        "Feeds whose ledger is damaged or in an earlier format.",
        len(status.unreadable_feed_ids),
    )
    yield _build_gauge(
        "config_reload_failed",
        "1 if a worker has refused its config file, and keeps its previous settings.",
        bool(deployment.config_errors),
    )
    restart_family = GaugeMetricFamily(
        NAME_PREFIX + "config_restart_required",
        "1 for each setting whose new value applies only after a restart.",
        labels=["setting"],
    )
    for name in deployment.restart_settings:
        restart_family.add_metric([name], 1)
    yield restart_family
    feeds_by_labels = _select_feeds(status)
    for metric in FEED_METRICS:
        yield _build_feed_family(metric, feeds_by_labels)


def _build_gauge(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(NAME_PREFIX + name, help_text, value)


def _select_feeds(status: DeploymentStatus) -> dict[tuple[str, str], FeedStatus]:
    """Return the feeds to report by their `tenant` and `source` labels, which must be unique.

    While no fetch worker runs, an unconfigured feed is not recognized as such. If it has the labels
    of a configured one, the feed that was scheduled last is reported.
    """
    return {
        (feed.config.tenant_name, feed.config.source_name): feed
        for feed in sorted(status.feeds, key=lambda feed: feed.snapshot.state.advanced_at)
        if not feed.snapshot.state.is_replay_copy
        and not is_unconfigured(feed.snapshot, status.deployment)
    }


def _build_feed_family(
    metric: FeedMetric, feeds_by_labels: Mapping[tuple[str, str], FeedStatus]
) -> Metric:
    family_class = CounterMetricFamily if metric.name.endswith("_total") else GaugeMetricFamily
    label_names = ["tenant", "source", *filter(None, [metric.label])]
    family = family_class(NAME_PREFIX + metric.name, metric.help, labels=label_names)
    for labels, feed in feeds_by_labels.items():
        value = metric.get_value(feed)
        if isinstance(value, Mapping):
            for label_value, number in value.items():
                family.add_metric([*labels, label_value], number)
        elif value is not None:
            family.add_metric(labels, value)
    return family
