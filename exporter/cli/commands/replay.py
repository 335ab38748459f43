"""The `replay` command."""

from typing import TYPE_CHECKING, cast

import click

from exporter.cli.command_classes import Command
from exporter.cli.flag_validation import is_feed_key, validate_flags
from exporter.cli.invocation import Invocation
from exporter.cli.options import (
    TIME,
    add_feed_filters,
    json_option,
    no_wait_option,
    resolve_time_range,
    since_option,
)
from exporter.cli.rendering.console import print_json, print_line
from exporter.cli.rendering.json_documents import serialize_replay
from exporter.ledger.models import FeedConfig
from exporter.settings import Settings
from exporter.settings.flags import UsageFailure
from exporter.settings.parsers import TimeSpec
from exporter.time_range import TimeRange, format_duration, format_timestamp

if TYPE_CHECKING:
    from exporter.cli.ledger_session import LedgerSession
    from exporter.ledger.admin import ReplayResult


@click.command(
    "replay",
    cls=Command,
    examples=[
        "--since 3h --until 1h",
        "--since 2027-01-30 --until 2027-01-31 --source signins --queue_key case42",
    ],
)
@since_option
@click.option("--until", type=TIME, required=True, help="The first second not to replay.")
@no_wait_option
@add_feed_filters
@json_option
def start_replay(
    invocation: Invocation, since: TimeSpec, until: TimeSpec, no_wait: bool, as_json: bool
) -> None:
    """Deliver a time range again.

    The records go to the feed's queue once more or, with the flag --queue_key, to that key only.
    Waits until the workers have read the range. Ctrl-C ends the wait, not the replay.
    """
    from exporter.cli.ledger_session import open_live_session
    from exporter.cli.read_waiter import ReadWaiter

    invocation, key = _extract_queue_key(invocation)
    with open_live_session(invocation) as session:
        time_range = resolve_time_range(since, until, session.scripts.get_time())
        waiter = ReadWaiter(session.scripts)
        configs = [feed.config for feed in session.feeds]
        if key and not all(is_feed_key(config, key) for config in configs):
            live_configs = [
                feed.config
                for feed in waiter.feeds.values()
                if not feed.snapshot.state.is_replay_copy
            ]
            configs = _build_copy_configs(session, live_configs, invocation.settings, key)
            validate_flags(invocation, configs)
            replies = [session.admin.start_replay_copy(config, time_range) for config in configs]
        else:
            validate_flags(invocation, configs)
            replies = session.admin.start_replay(session.feed_ids, time_range)
        results = dict(zip(configs, replies, strict=True))
        # Time that no feed has reached yet is excluded.
        covered_seconds = max(reply.expired_seconds + reply.added_seconds for reply in replies)
        time_range = TimeRange(time_range.start, time_range.start + covered_seconds)
        try:
            if not as_json:
                for config, result in results.items():
                    print_line(f"{config.name}: {_describe_result(result, time_range.start)}")
            if not no_wait:
                feed_ids = [config.id for config, result in results.items() if result.added_seconds]
                waiter.wait_until_read(feed_ids, time_range)
        finally:  # The ledger has changed, so report that however the wait ends.
            if as_json:
                print_json(serialize_replay(time_range, results, is_finished=waiter.is_finished))


def _extract_queue_key(invocation: Invocation) -> tuple[Invocation, str | None]:
    """Remove `--queue_key` from the settings flags, so that the file does not override it."""
    key = invocation.parse_queue_key_flag()
    if "queue_key" in invocation.flags and not key:
        raise UsageFailure("--queue_key is empty; give a key, or remove the flag")
    return invocation.without_queue_key, key


def _build_copy_configs(
    session: LedgerSession, live_configs: list[FeedConfig], settings: Settings, key: str
) -> list[FeedConfig]:
    """Return a temporary feed for each selected one. Raises `UsageFailure` if `key` is in use."""
    from exporter.pipeline.feeds import build_copy_config

    for config in live_configs:
        if config.queue.key == key:
            raise UsageFailure(
                f"--queue_key is {key}, the live queue of {config.name}, which would receive "
                "records of another feed; choose another key, or remove the flag"
            )
    configs = [build_copy_config(feed.config, settings, key) for feed in session.feeds]
    actual_type = cast("bytes", session.scripts.redis.type(key)).decode()
    for config in configs:
        if actual_type not in {"none", config.queue.redis_type}:
            raise UsageFailure(
                f"--queue_key is {key}, which has the type {actual_type} in Redis, but the replay "
                f"writes a {config.queue.redis_type}; choose another key"
            )
    return configs


def _describe_result(result: ReplayResult, start: int) -> str:
    added_seconds, expired_seconds = result
    clauses = []
    if added_seconds:
        replay_start = format_timestamp(start + expired_seconds)
        clauses.append(f"replaying {format_duration(added_seconds)} from {replay_start}")
    else:
        clauses.append("nothing to replay")
    if expired_seconds:
        duration = format_duration(expired_seconds)
        clauses.append(f"the source no longer retains the first {duration}, which is skipped")
    elif not added_seconds:
        clauses.append("the feed has not reached that time yet")
    return "; ".join(clauses)
