"""Reads the whole ledger in a few round trips, and writes nothing."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import msgspec

from exporter.ledger.keys import FORWARD_QUEUE, TASK_QUEUES
from exporter.ledger.models import FeedSnapshot
from exporter.ledger.scripts import ScriptRunner

MAX_RANGES_PER_FEED = 200
FEEDS_PER_CALL = 25
"""Spreads the overhead of a script call, and blocks Redis for only a few milliseconds."""
FEEDS_PER_ROUND_TRIP = 300
"""Redis runs a pipeline's calls back to back, so this bounds the wait of its other clients."""
BEAT_ROLE = "beat"

_decode_snapshot = msgspec.json.Decoder(FeedSnapshot).decode


class LedgerSnapshot(NamedTuple):
    now: int
    feeds: list[FeedSnapshot]
    unreadable_feed_ids: list[str]
    """Feeds whose state is damaged or in an earlier format. A worker that has them repairs them."""
    worker_count: int
    lost_worker_count: int
    """Workers whose heartbeat expired in the last 15 minutes without a shutdown."""
    unserved_queues: list[str]
    is_beat_running: bool


def read_snapshot(scripts: ScriptRunner) -> LedgerSnapshot:
    scripts.run_script("check_format", [])
    pipeline = scripts.redis.pipeline(transaction=False)
    pipeline.time()
    pipeline.exists(scripts.keys.get_beat_lock_key())
    pipeline.zrange(scripts.keys.get_global_key("heartbeats"), 0, -1, withscores=True)
    (now, _), has_beat_lock, heartbeats = pipeline.execute()

    live_roles, live_workers, all_workers = set(), set(), set()
    for member, expires_at_ms in heartbeats:
        role, worker_id = member.decode().split(" ", 1)
        if expires_at_ms > now * 1000:
            live_roles.add(role)
        if role != BEAT_ROLE:
            all_workers.add(worker_id)
            if expires_at_ms > now * 1000:
                live_workers.add(worker_id)

    feeds: list[FeedSnapshot] = []
    unreadable_ids: list[str] = []
    for feed_ids in batched(scripts.list_feed_ids(), FEEDS_PER_ROUND_TRIP, strict=False):
        replies, failed_ids = _describe_feeds(scripts, feed_ids)
        unreadable_ids += failed_ids
        for feed_id, reply in replies.items():
            try:
                feeds += [_decode_snapshot(reply)] if reply else []
            except msgspec.DecodeError:
                unreadable_ids.append(feed_id)
    if all(output.is_removed for feed in feeds for output in feed.outputs.values()):
        live_roles.add(FORWARD_QUEUE)  # Without outputs, it needs no worker.
    return LedgerSnapshot(
        now,
        feeds,
        unreadable_ids,
        worker_count=len(live_workers),
        lost_worker_count=len(all_workers - live_workers),
        unserved_queues=[queue for queue in TASK_QUEUES if queue not in live_roles],
        is_beat_running=bool(has_beat_lock) or BEAT_ROLE in live_roles,
    )


def _describe_feeds(
    scripts: ScriptRunner, feed_ids: Sequence[str]
) -> tuple[dict[str, bytes | None], Sequence[str]]:
    """Return the snapshots as JSON by feed id, and the ids of the feeds that fail the script."""
    replies: dict[str, bytes | None] = {}
    for batch_size in (FEEDS_PER_CALL, 1):  # The second pass isolates the damaged feeds.
        batches = {batch[0]: batch for batch in batched(feed_ids, batch_size, strict=False)}
        batch_replies, failed_ids = scripts.run_isolated(
            "describe_feeds",
            {first_id: (MAX_RANGES_PER_FEED, *batch) for first_id, batch in batches.items()},
        )
        for first_id, snapshots in batch_replies.items():
            replies.update(zip(batches[first_id], snapshots, strict=True))
        feed_ids = [feed_id for first_id in failed_ids for feed_id in batches[first_id]]
    return replies, feed_ids
