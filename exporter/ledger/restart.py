"""Ends what a killed process holds in a ledger that was its own, without waiting for timeouts."""

from exporter.ledger.scripts import ScriptRunner


def release_previous_run(scripts: ScriptRunner) -> None:
    """End every lease, back-off and heartbeat, and beat's lock. Tokens fence their holders."""
    keys = scripts.keys
    scripts.run_isolated("release_feed", dict.fromkeys(scripts.list_feed_ids(), ()))
    scripts.run_script("release_subscriptions", [])
    scripts.redis.unlink(keys.get_global_key("reload_reports"))
    scripts.redis.unlink(
        keys.get_beat_lock_key(), keys.get_global_key("heartbeats"), keys.get_global_key("slots")
    )
