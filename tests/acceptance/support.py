"""Helpers that use only `status --json`, so they work with any ledger format."""

import json

from exporter.time_range import format_timestamp


def find_feed_json(deployment, **fields):
    """Return the first feed of `status --json` that has the values in `fields`, or None."""
    output = deployment.run_cli("status", "--json").stdout
    feeds = json.loads(output or "{}").get("feeds", [])
    return next((feed for feed in feeds if feed.items() >= fields.items()), None)


def wait_for_feed_json(deployment, condition=bool, description="a feed", **fields):
    """Return the result of `find_feed_json`, once it meets `condition`."""
    feed = None

    def is_condition_met():
        nonlocal feed
        feed = find_feed_json(deployment, **fields)
        return feed and condition(feed)

    try:
        deployment.wait_until(is_condition_met, description=description)
    except TimeoutError as error:
        error.add_note(repr(feed))
        raise
    return feed


def wait_until_read(deployment, until, **fields):
    """Return the result of `find_feed_json`, once all time before `until` has been read."""
    timestamp = format_timestamp(int(until))
    return wait_for_feed_json(
        deployment,
        lambda feed: feed["complete_until"] >= timestamp,
        f"complete_until to reach {timestamp}",
        **fields,
    )


def wait_for_workers(deployment, worker_count):
    deployment.wait_until(
        lambda: (
            json.loads(deployment.run_cli("status", "--json").stdout or "{}").get("workers")
            == worker_count
        ),
        description=f"{worker_count} workers",
    )
