"""Reads the ledger, and evaluates the health of each feed."""

from exporter.ledger.keys import MAP_QUEUE
from exporter.ledger.reload_reports import read_reload_reports
from exporter.ledger.scripts import ScriptRunner
from exporter.ledger.snapshots import read_snapshot
from exporter.monitoring.health import describe_queue_error, evaluate_health, evaluate_outputs
from exporter.monitoring.models import DeploymentState, DeploymentStatus, FeedProgress, FeedStatus
from exporter.monitoring.quota_demand import compute_quota_shares
from exporter.redis.validation import probe_writes


def probe_ledger_writes(scripts: ScriptRunner) -> str | None:
    """Return why Redis would refuse the ledger's scripts, or None. Writes nothing."""
    keys = scripts.keys
    return probe_writes(scripts.redis, [keys.get_global_key("meta"), keys.get_queue_key(MAP_QUEUE)])


def read_status(scripts: ScriptRunner, *, include_finished: bool = False) -> DeploymentStatus:
    """`include_finished` also returns the temporary feeds of replays that have finished."""
    redis_error = probe_ledger_writes(scripts)
    ledger = read_snapshot(scripts)
    reports = read_reload_reports(scripts, ledger.now)
    deployment = DeploymentState(
        ledger.now,
        ledger.worker_count,
        ledger.lost_worker_count,
        ledger.unserved_queues,
        ledger.is_beat_running,
        redis_error,
        tuple(sorted({report.error for report in reports if report.error})),
        tuple(sorted({name for report in reports for name in report.restart_settings})),
    )
    quota_shares = compute_quota_shares(ledger.feeds)
    feeds = []
    for snapshot in sorted(ledger.feeds, key=lambda feed: feed.state.config.name):
        if snapshot.state.is_replay_copy and not snapshot.range_count and not include_finished:
            continue
        progress = FeedProgress(snapshot, ledger.now, quota_shares[snapshot.state.config.id])
        last_error = redis_error or describe_queue_error(snapshot) or snapshot.state.error
        health = evaluate_health(progress, deployment)
        outputs = evaluate_outputs(progress, deployment)
        feeds.append(
            FeedStatus(snapshot, ledger.now, progress.quota_share, health, last_error, outputs)
        )
    return DeploymentStatus(deployment, feeds, ledger.unreadable_feed_ids)
