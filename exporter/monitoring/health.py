"""Decides a feed's state. No I/O.

A feed is `ok` only while no record is known or suspected to be missing, overdue or stuck.
"""

from collections.abc import Iterator

from exporter.ledger.keys import FETCH_QUEUE, FORWARD_QUEUE
from exporter.ledger.models import FeedConfig, FeedSnapshot, QueueConfig
from exporter.ledger.subscription_models import OutputState
from exporter.monitoring.models import DeploymentState, FeedProgress, Health, OutputStatus
from exporter.pipeline.retry_policy import THROTTLED_ERROR_PREFIX
from exporter.redis.errors import describe_wrong_type
from exporter.time_range import format_duration, format_timestamp

THROTTLED_REMEDY = (
    "look for another program that uses the same quota, or for an outage of the service"
)
DEAD_LETTER_REMEDY = (
    "`graph-exporter dead-letters list` shows the reasons, `retry` sends the records again, and "
    "`purge` deletes them"
)
OUTPUT_GRACE_SECONDS = 20
"""Added to `batch_timeout`. It covers the takeover of a dead worker's lease."""

OVER_QUOTA_REMEDY = "set fewer sources, a longer stream_frame, or fewer tenants per app"


def evaluate_health(feed: FeedProgress, deployment: DeploymentState) -> Health:
    """Return the first condition that applies. Causes are checked before their effects."""
    outputs = evaluate_outputs(feed, deployment)
    checks = (
        _check_deployment(feed, deployment),
        _check_errors(feed),
        _check_schedule(feed, deployment),
        (output.health for output in outputs if not output.is_up),
        _check_consumer(feed),
        (output.health for output in outputs if output.health.needs_attention),
        _check_completeness(feed),
        (output.health for output in outputs if output.health.cause),
    )
    return next((health for check in checks for health in check), Health("ok"))


def evaluate_outputs(feed: FeedProgress, deployment: DeploymentState) -> tuple[OutputStatus, ...]:
    return tuple(
        OutputStatus(name, state, next(_check_output(name, state, deployment), Health("ok")))
        for name, state in sorted(feed.snapshot.outputs.items())
    )


def is_unconfigured(snapshot: FeedSnapshot, deployment: DeploymentState) -> bool:
    """Without a fetch worker, no feed may be active although all are still in the settings."""
    is_fetching = bool(deployment.worker_count) and FETCH_QUEUE not in deployment.unserved_queues
    return is_fetching and not snapshot.is_active


def get_grace_seconds(config: FeedConfig) -> int:
    """Return the delay after which a scheduled run, or the read of its time, is overdue."""
    return 3 * config.period + 5


def describe_queue_error(snapshot: FeedSnapshot) -> str | None:
    queue = snapshot.state.config.queue
    if snapshot.queue.actual_type:
        return describe_wrong_type(queue.key, snapshot.queue.actual_type, queue.type)
    if snapshot.queue.is_denied:
        return f"Redis denies this user the key {queue.key}; add it to the ACL"
    return None


def describe_conflict(active_queue: QueueConfig, other_queue: QueueConfig) -> str:
    return (
        f"running workers send this feed to the {active_queue.type} {active_queue.key}, so the "
        f"{other_queue.type} {other_queue.key} gets no records until they have all stopped. "
        "Finish the rollout, or give each deployment its own Redis database or key_prefix"
    )


def _check_deployment(feed: FeedProgress, deployment: DeploymentState) -> Iterator[Health]:
    if deployment.redis_error:
        yield Health("failing", "redis_error", deployment.redis_error)
    if feed.snapshot.state.is_paused and not is_unconfigured(feed.snapshot, deployment):
        detail = "paused by an operator; `graph-exporter resume` restarts it"
        yield Health("paused", "paused", detail)
    if not deployment.worker_count:
        yield Health("stalled", "no_worker", "no worker is running; start one")
    if deployment.unserved_queues:
        queues = " or ".join(deployment.unserved_queues)
        yield Health("stalled", "unserved_queue", f"no worker serves {queues}; start one")
    if is_unconfigured(feed.snapshot, deployment):
        detail = (
            "no longer in the workers' settings; its ledger is kept until `graph-exporter remove`"
        )
        yield Health("paused", "unconfigured", detail)


def _check_errors(feed: FeedProgress) -> Iterator[Health]:
    state, grace_seconds = feed.snapshot.state, get_grace_seconds(feed.config)
    if feed.snapshot.is_damaged:
        detail = "a key of its ledger was deleted or overwritten; a worker rebuilds it"
        yield Health("failing", "ledger_damaged", detail)
    if queue_error := describe_queue_error(feed.snapshot):
        yield Health("failing", "queue_error", queue_error)
    if state.conflict and feed.now - state.conflict.since > grace_seconds:
        detail = describe_conflict(feed.config.queue, state.conflict.queue)
        yield Health("failing", "config_conflict", detail)
    if skew_seconds := state.clock_skew_seconds:
        direction = "ahead of" if skew_seconds > 0 else "behind"
        detail = (
            f"Redis's clock is {format_duration(abs(skew_seconds))} {direction} the source's; "
            "correct the time on Redis's host"
        )
        yield Health("failing", "clock_skew", detail)
    if state.error and not state.error.startswith(THROTTLED_ERROR_PREFIX):
        yield Health("failing", "read_error", state.error)
    throttled_since = feed.get_counter("throttled_since")
    if throttled_since and feed.now - throttled_since > grace_seconds:
        detail = f"every request since {format_timestamp(throttled_since)} got 429 or 503"
        yield Health("failing", "throttled", f"{detail}; {THROTTLED_REMEDY}")
    if state.error:
        yield Health("failing", "throttled", f"{state.error}; {THROTTLED_REMEDY}")


def _check_schedule(feed: FeedProgress, deployment: DeploymentState) -> Iterator[Health]:
    if feed.now - feed.snapshot.state.advanced_at <= get_grace_seconds(feed.config):
        return
    if deployment.is_beat_running:
        detail = "map_streams does not run; give beat and the workers the same broker"
    else:
        detail = "beat is not running; start it"
    yield Health("stalled", "no_schedule", detail)


def _check_output(name: str, output: OutputState, deployment: DeploymentState) -> Iterator[Health]:
    overdue_seconds = output.batch_timeout_seconds + OUTPUT_GRACE_SECONDS
    if not output.is_removed and (
        not output.is_served or FORWARD_QUEUE in deployment.unserved_queues
    ):
        detail = (
            f"no worker that serves {FORWARD_QUEUE} has the output {name}; give one that output, "
            "or remove it from every worker"
        )
        yield Health("stalled", "output_unserved", detail)
    if output.error:
        yield Health(
            "failing", "output_error", f"the output {name} holds its records: {output.error}"
        )
    if output.is_at_limit:
        detail = f"the output {name} has paused at its limit of dead letters; {DEAD_LETTER_REMEDY}"
        yield Health("blocked", "dead_letters", detail)
    if output.idle_seconds > overdue_seconds:
        detail = (
            f"the output {name} has pending records, and has confirmed none for over "
            f"{format_duration(overdue_seconds)}; check that its destination responds"
        )
        yield Health("stalled", "output_stalled", detail)
    if output.dead_letter_count:
        subject = f"the {'removed ' if output.is_removed else ''}output {name}"
        detail = f"{subject} has rejected records, which are dead letters; {DEAD_LETTER_REMEDY}"
        yield Health("failing", "dead_letters", detail)
    if output.lag_seconds > overdue_seconds:
        yield Health("catching_up", "backlog", f"sending a backlog to the output {name}")


def _check_consumer(feed: FeedProgress) -> Iterator[Health]:
    config, queue = feed.config.queue, feed.snapshot.queue
    if queue.blocked_reason:
        yield Health("blocked", "queue_blocked", queue.blocked_reason)
    if queue.is_full:
        detail = f"{config.key} has reached max_queue_length; the feed waits for its consumer"
        yield Health("blocked", "queue_full", detail)
    if config.consumer_timeout and queue.consumer_lag_seconds >= config.consumer_timeout:
        detail = (
            f"no consumer has taken a record from {config.key} for "
            f"{format_duration(queue.consumer_lag_seconds)}; start or repair the consumer"
        )
        yield Health("blocked", "consumer_timeout", detail)


def _check_completeness(feed: FeedProgress) -> Iterator[Health]:
    config, state = feed.config, feed.snapshot.state
    grace_seconds = get_grace_seconds(config)
    is_behind = feed.lag_seconds > config.timelag + grace_seconds
    idle_seconds = feed.now - feed.get_counter("progress_at")
    if gaps := feed.unacknowledged_gaps:
        seconds = sum(gap.time_range.seconds for gap in gaps)
        detail = (
            f"records of {format_duration(seconds)} may be missing ({gaps[-1].reason}); "
            "`graph-exporter replay` reads that time again if the source still has it, and "
            "`graph-exporter acknowledge` accepts the loss"
        )
        yield Health("failing", "gap", detail)
    if state.silence_start:
        detail = (
            f"the source has returned no record since {format_timestamp(state.silence_start)}, "
            "which is abnormal for this feed. That time is read again when records resume; "
            "if the silence is expected, run `graph-exporter acknowledge`"
        )
        yield Health("stalled", "silence", detail)
    if feed.quota_share > 1:
        detail = (
            f"the feeds that share its quota need {feed.quota_share:.0%} of it; {OVER_QUOTA_REMEDY}"
        )
        yield Health("catching_up", "over_quota", detail)
    if is_behind and idle_seconds > 3 * grace_seconds + config.lease_seconds:
        detail = (
            f"reads are due, but no page has arrived for {format_duration(idle_seconds)}; see "
            "`graph-exporter slices list` and the workers' log"
        )
        yield Health("stalled", "no_progress", detail)
    if feed.reread_lag_seconds > grace_seconds + config.read_delays[-1] // 10:
        detail = (
            f"the last re-read is {format_duration(feed.reread_lag_seconds)} overdue, so late "
            "records are missing; unless that shrinks, look for another program that uses the "
            "quota, or add a worker"
        )
        yield Health("catching_up", "reread_overdue", detail)
    if is_behind:
        yield Health("catching_up", "backlog", "reading a backlog")
