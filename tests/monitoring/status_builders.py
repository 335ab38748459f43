"""Builds a `DeploymentStatus` without Redis, for the tests of its metrics."""

from exporter.ledger.models import (
    FeedConfig,
    FeedSnapshot,
    FeedState,
    QueueConfig,
    QueueState,
    RateLimitBucket,
    Volume,
)
from exporter.monitoring.health import evaluate_health, evaluate_outputs
from exporter.monitoring.models import DeploymentState, DeploymentStatus, FeedProgress, FeedStatus

NOW = 1_800_000_000


def build_snapshot(source="signins", state=None, **snapshot_fields):
    """Return the snapshot of a healthy feed. `state` overrides fields of its `FeedState`."""
    config = FeedConfig(
        id=f"contoso.example/{source}",
        tenant_id="contoso.example",
        tenant_name="contoso",
        source_name=source,
        name=f"contoso/{source}",
        queue=QueueConfig(type="list", key=source, consumer_timeout=900),
        timelag=120,
        streams=2,
        stream_frame=30,
        read_delays=(0, 3600),
        lease_seconds=60,
        retention_seconds=30 * 86400,
        min_retention_seconds=7 * 86400,
        max_slice_seconds=86400,
        page_size=1000,
        buckets=(RateLimitBucket("contoso", 5, 10),),
        identity="{}",
    )
    state_fields = {
        "config": config,
        "start_time": NOW - 86400,
        "watermark": NOW - 120,
        "advanced_at": NOW,
        "volume": Volume(0, 0),
    }
    default_fields = {"queue": QueueState(), "is_active": True}
    return FeedSnapshot(
        FeedState(**state_fields | (state or {})), **default_fields | snapshot_fields
    )


def build_status(*snapshots, unreadable_feed_ids=(), **deployment_fields):
    deployment = DeploymentState(NOW, 1, 0, [], True, None)._replace(**deployment_fields)
    feeds = []
    for snapshot in snapshots:
        progress = FeedProgress(snapshot, NOW, 0)
        health, outputs = (
            evaluate_health(progress, deployment),
            evaluate_outputs(progress, deployment),
        )
        feeds.append(FeedStatus(snapshot, NOW, 0, health, None, outputs))
    return DeploymentStatus(deployment, feeds, list(unreadable_feed_ids))
