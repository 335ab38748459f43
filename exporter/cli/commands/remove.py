"""The `remove` command."""

import time
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

import click

from exporter.cli.command_classes import Command
from exporter.cli.confirmation import confirm_action
from exporter.cli.invocation import Invocation, matches_tenant
from exporter.cli.options import add_feed_filters, json_option
from exporter.cli.rendering.console import print_json, print_line, print_notice
from exporter.cli.rendering.json_documents import Document, serialize_feed_name
from exporter.cli.rendering.text import format_count, format_names
from exporter.monitoring.models import DeploymentStatus, FeedStatus
from exporter.settings import Settings, SettingsError
from exporter.settings.flags import UsageFailure
from exporter.settings.parsers import suggest_name
from exporter.time_range import format_duration, format_timestamp

if TYPE_CHECKING:
    from exporter.ledger.removal import FeedRemoval
    from exporter.ledger.scripts import ScriptRunner

RELOAD_TIMEOUT_SECONDS = 12
"""Covers a reload, and the heartbeat of a worker that was killed."""
POLL_SECONDS = 0.5


@click.command("remove", cls=Command, examples=["contoso", "contoso/signins --delete-queue --yes"])
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--delete-queue", is_flag=True, help="Delete the record queue too, unless it is shared."
)
@click.option("-y", "--yes", "is_confirmed", is_flag=True, help="Do not ask for confirmation.")
@add_feed_filters
@json_option
def remove_feeds(
    invocation: Invocation,
    names: Collection[str],
    delete_queue: bool,
    is_confirmed: bool,
    as_json: bool,
) -> None:
    """Delete the ledger of a tenant or feed.

    NAME is a tenant, or a feed as `status` shows it. Take it out of the workers' settings first.
    """
    from exporter.cli.flag_validation import validate_flags
    from exporter.cli.ledger_session import connect_ledger
    from exporter.ledger.removal import FeedRemover, RemovalError

    if not (names or invocation.tenant_names or invocation.source_names):
        raise UsageFailure("name a tenant or a feed, such as contoso or contoso/signins")
    with connect_ledger(invocation.settings) as scripts:
        status, feed_ids = _wait_until_unconfigured(scripts, invocation, names)
        feeds = {feed.config.id: feed for feed in status.feeds if feed.config.id in feed_ids}
        validate_flags(invocation, [feed.config for feed in feeds.values()])

        def create_remover(status: DeploymentStatus) -> FeedRemover:
            states = {feed.config.id: feed.snapshot.state for feed in status.feeds}
            all_states = dict.fromkeys([*feed_ids, *status.unreadable_feed_ids]) | states
            return FeedRemover(scripts, all_states, feed_ids)

        remover = create_remover(status)
        for removal in remover.removals:
            print_notice(removal.name)
            for line in _describe_contents(removal, feeds.get(removal.feed_id), delete_queue):
                print_notice(f"  {line}")
        if not is_confirmed:
            if not confirm_action(f"Remove {format_count(len(feed_ids), 'feed')}?"):
                raise click.ClickException("nothing was removed; --yes skips the confirmation")
            # Another feed may share a queue by now.
            remover = create_remover(_read_ledger(scripts))
        rows = []
        try:
            for removal in remover.remove_feeds(delete_queues=delete_queue):
                rows.append(_serialize_removal(removal, feeds.get(removal.feed_id), delete_queue))
                if not as_json:
                    print_line(f"{removal.name}: removed")
        except RemovalError as error:
            raise click.ClickException(str(error)) from None
    if as_json:
        print_json({"feeds": rows})
    if listed_names := _list_configured_names(invocation.settings, feeds.values()):
        print_notice(
            f"The settings still have {format_names(listed_names)}. A worker that starts with them "
            "creates a new ledger, and delivers records again."
        )


def _read_ledger(scripts: ScriptRunner) -> DeploymentStatus:
    from exporter.monitoring.status import read_status

    return read_status(scripts, include_finished=True)


def _wait_until_unconfigured(
    scripts: ScriptRunner, invocation: Invocation, names: Collection[str]
) -> tuple[DeploymentStatus, set[str]]:
    """Return the selected ids. If the file has lost them, the workers get time to reload it."""
    from exporter.cli.ledger_session import describe_missing_feeds

    settings, deadline = invocation.settings, None
    while True:
        status = _read_ledger(scripts)
        if not (status.feeds or status.unreadable_feed_ids):
            raise click.ClickException(describe_missing_feeds(status, settings))
        feed_ids = _select_feed_ids(status, invocation, names)
        active_feeds = [
            feed for feed in status.feeds if feed.config.id in feed_ids and _is_configured(feed)
        ]
        if not active_feeds:
            return status, feed_ids
        if settings.app_config and not (deadline or _list_configured_names(settings, active_feeds)):
            print_notice("Waiting for the workers to reload their settings.")
            deadline = time.monotonic() + RELOAD_TIMEOUT_SECONDS
        if time.monotonic() > (deadline or 0):
            problems = "".join(f". {line}" for line in status.deployment.config_problems)
            raise click.ClickException(
                f"a running worker still has {format_names([f.config.name for f in active_feeds])} "
                "in its settings, and would create the ledger again; take it out of every "
                f"worker's settings first. Nothing was removed{problems}"
            )
        time.sleep(POLL_SECONDS)


def _is_configured(feed: FeedStatus) -> bool:
    return feed.snapshot.is_active and not feed.snapshot.state.is_replay_copy


def _list_configured_names(settings: Settings, feeds: Collection[FeedStatus]) -> set[str]:
    """Return the names of those `feeds` that the command's own settings have."""
    from exporter.pipeline.feeds import build_feeds

    try:
        sources = {(each.tenant.id, each.source_spec.name) for each in build_feeds(settings)}
    except SettingsError:  # The command needs no tenant.
        return set()
    configs = [feed.config for feed in feeds]
    return {each.name for each in configs if (each.tenant_id, each.source_name) in sources}


def _select_feed_ids(
    status: DeploymentStatus, invocation: Invocation, names: Collection[str]
) -> set[str]:
    """Raises `UsageFailure` for a name that selects no feed."""
    feeds, has_filter = status.feeds, bool(invocation.tenant_names or invocation.source_names)
    if has_filter:
        filtered_ids = invocation.select_feed_ids([feed.config for feed in feeds])
        feeds = [feed for feed in feeds if feed.config.id in filtered_ids]
    unreadable_ids = [] if has_filter else status.unreadable_feed_ids
    feed_ids = set() if names else {feed.config.id for feed in feeds}
    for name in names:
        matching_ids = {feed.config.id for feed in feeds if _matches_name(feed, name)}
        matching_ids |= {key for key in unreadable_ids if name in {key, key.partition("/")[0]}}
        if not matching_ids:
            choices = [*(feed.config.name for feed in feeds), *unreadable_ids]
            suggestion = suggest_name(name, {*choices, *(f.config.tenant_name for f in feeds)})
            raise UsageFailure(
                f"no tenant or feed has the name {name!r}"
                f"{suggestion or f'; choose from {format_names(choices)}'}"
            )
        feed_ids |= matching_ids
    # An entry of `tenants` that gets another `tenant` leaves a feed with the same name behind.
    selected = [feed for feed in feeds if feed.config.id in feed_ids]
    former_names = {feed.config.name for feed in selected if not _is_configured(feed)}
    kept_ids = {
        f.config.id for f in selected if _is_configured(f) and f.config.name in former_names
    }
    return {feed_id for feed_id in feed_ids if feed_id.partition("@")[0] not in kept_ids}


def _matches_name(feed: FeedStatus, name: str) -> bool:
    """The name of a feed also selects the temporary feeds of its replays."""
    config, (tenant, separator, source) = feed.config, name.partition("/")
    has_source = not separator or source == config.source_name
    return name == config.name or (has_source and matches_tenant(config, tenant))


def _count_pending_seconds(feed: FeedStatus) -> tuple[int, int]:
    """Return the seconds that await their first read, and those that await a re-read."""
    pending = feed.get_labeled_counters("pending")
    return pending.get("live", 0) + pending.get("backlog", 0), pending.get("reread", 0)


def _describe_contents(
    removal: FeedRemoval, feed: FeedStatus | None, delete_queue: bool
) -> Iterator[str]:
    if not feed:
        yield "its ledger is unreadable, so its pending time and its queue are unknown"
        return
    unread_seconds, reread_seconds = _count_pending_seconds(feed)
    yield (
        f"read until {format_timestamp(feed.complete_until)}; pending: "
        f"{format_duration(unread_seconds)} unread, {format_duration(reread_seconds)} to re-read"
    )
    if feed.gaps:
        yield format_count(len(feed.gaps), "gap")
    for name, state, _ in feed.outputs:
        yield (
            f"output {name}: {format_count(state.pending_count, 'unconfirmed record')}, "
            f"{format_count(state.dead_letter_count, 'dead letter')}"
        )
    for queue, length, is_shared in removal.queues:
        outcome = "to be deleted" if delete_queue else "kept; --delete-queue deletes it"
        yield (
            f"{queue.type} {queue.key}: {format_count(length, 'unconsumed record')}, "
            f"{'kept, because another feed may use it' if is_shared else outcome}"
        )


def _serialize_removal(
    removal: FeedRemoval, feed: FeedStatus | None, delete_queue: bool
) -> Document:
    if not feed:
        tenant, _, source = removal.feed_id.partition("/")
        unknown = dict.fromkeys(["unread_seconds", "reread_seconds"])
        return {"tenant": tenant, "source": source, **unknown, "queues": [], "outputs": []}
    unread_seconds, reread_seconds = _count_pending_seconds(feed)
    return serialize_feed_name(feed.config) | {
        "unread_seconds": unread_seconds,
        "reread_seconds": reread_seconds,
        "queues": [
            {"key": queue.key, "length": length, "deleted": delete_queue and not is_shared}
            for queue, length, is_shared in removal.queues
        ],
        "outputs": [
            {
                "name": name,
                "pending_count": state.pending_count,
                "dead_letter_count": state.dead_letter_count,
            }
            for name, state, _ in feed.outputs
        ],
    }
