"""Connects a command to the ledger, and selects its feeds. That needs no Graph credentials."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import click
import redis

from exporter.cli.flag_validation import validate_flags
from exporter.cli.invocation import Invocation
from exporter.cli.rendering.console import print_notice
from exporter.cli.rendering.text import describe_unreadable_feeds
from exporter.ledger.admin import LedgerAdmin
from exporter.ledger.scripts import ScriptRunner, create_script_runner
from exporter.monitoring.health import get_grace_seconds
from exporter.monitoring.models import DeploymentStatus, FeedStatus
from exporter.monitoring.status import read_status
from exporter.redis.errors import describe_redis_error, is_access_refused, is_server_stopped
from exporter.settings import Settings
from exporter.settings.flags import UsageFailure


@dataclass(frozen=True)
class LedgerSession:
    scripts: ScriptRunner
    feeds: list[FeedStatus]
    """The selected feeds. There is at least one."""

    @property
    def admin(self) -> LedgerAdmin:
        return LedgerAdmin(self.scripts)

    @property
    def feed_ids(self) -> list[str]:
        return [feed.config.id for feed in self.feeds]


@contextmanager
def connect_ledger(settings: Settings) -> Iterator[ScriptRunner]:
    """Convert a Redis error in the block into a one-line `ClickException`."""
    try:
        scripts = create_script_runner(settings)
        with scripts.redis:
            yield scripts
    except redis.RedisError as error:
        if settings.state_dir and is_server_stopped(error):
            raise click.ClickException(
                f"no `graph-exporter run` is running with state_dir {settings.state_dir} (from "
                f"{settings.get_value_source('state_dir')}); start it, because it serves the ledger"
            ) from None
        error_class = UsageFailure if is_access_refused(error) else click.ClickException
        raise error_class(add_redis_address(describe_redis_error(error), settings)) from None


@contextmanager
def open_session(invocation: Invocation, *, is_write: bool = False) -> Iterator[LedgerSession]:
    """Select existing feeds. With `is_write`, also validate the settings flags against them."""
    with connect_ledger(invocation.without_queue_key.settings) as scripts:
        feeds = read_selected_feeds(scripts, invocation)
        # A replay's temporary feed has the tenant and source of its live feed, but its own key.
        key = invocation.parse_queue_key_flag()
        copies = [feed for feed in feeds if feed.snapshot.state.is_replay_copy]
        feeds = [feed for feed in copies if feed.config.queue.key == key] or feeds
        if is_write:
            validate_flags(invocation, [feed.config for feed in feeds])
        yield LedgerSession(scripts, feeds)


@contextmanager
def open_live_session(invocation: Invocation) -> Iterator[LedgerSession]:
    """Select the feeds that a backfill or replay applies to. The caller validates the flags.

    Temporary feeds are skipped. So are unconfigured feeds, unless no other feed is selected.
    """
    with connect_ledger(invocation.settings) as scripts:
        selected_feeds = read_selected_feeds(scripts, invocation)
        feeds = [feed for feed in selected_feeds if not feed.snapshot.state.is_replay_copy]
        if not feeds:
            raise click.ClickException(describe_empty_ledger(invocation.settings))
        yield LedgerSession(scripts, _exclude_unconfigured_feeds(feeds))


def _exclude_unconfigured_feeds(feeds: list[FeedStatus]) -> list[FeedStatus]:
    """If no worker has any of `feeds`, keep those that the last running workers had."""
    last_advanced_at = max(feed.snapshot.state.advanced_at for feed in feeds)
    return [feed for feed in feeds if feed.snapshot.is_active] or [
        feed
        for feed in feeds
        if last_advanced_at - feed.snapshot.state.advanced_at <= get_grace_seconds(feed.config)
    ]


def read_selected_status(scripts: ScriptRunner, invocation: Invocation) -> DeploymentStatus:
    """Return the status with only the selected feeds, but with every unreadable one."""
    status = read_status(scripts)
    try:
        feed_ids = invocation.select_feed_ids([feed.config for feed in status.feeds])
    except UsageFailure:
        if status.feeds and not status.unreadable_feed_ids:
            raise
        feed_ids = set()  # The filter may name a feed that is unreadable or not created yet.
    return status._replace(feeds=[feed for feed in status.feeds if feed.config.id in feed_ids])


def read_selected_feeds(scripts: ScriptRunner, invocation: Invocation) -> list[FeedStatus]:
    """Raises `ClickException` if no feed is selected."""
    status = read_selected_status(scripts, invocation)
    if not status.feeds:
        raise click.ClickException(describe_missing_feeds(status, invocation.settings))
    if status.unreadable_feed_ids:
        print_notice(f"Skipped: {describe_unreadable_feeds(status.unreadable_feed_ids)}.")
    return status.feeds


def describe_missing_feeds(status: DeploymentStatus, settings: Settings) -> str:
    """Return why `status` has no feed."""
    if status.deployment.redis_error:
        return add_redis_address(status.deployment.redis_error, settings)
    if status.unreadable_feed_ids:
        return describe_unreadable_feeds(status.unreadable_feed_ids)
    return describe_empty_ledger(settings)


def describe_empty_ledger(settings: Settings) -> str:
    return (
        f"{settings.redis_url} has no feed yet; a worker creates its feeds as it starts. "
        "Start one with `graph-exporter run`, or check redis_url and key_prefix"
    )


def add_redis_address(message: str, settings: Settings) -> str:
    name = "state_dir" if settings.state_dir else "redis_url"
    value, value_source = getattr(settings, name), settings.get_value_source(name)
    return f"{message} ({name} is {value}, from {value_source})"
