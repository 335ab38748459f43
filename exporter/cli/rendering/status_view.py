"""Lays out the status as text: the feeds, as details or as a table, and a summary."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from exporter.cli.rendering import timeline
from exporter.cli.rendering.console import Segment, build_line, stdout_console
from exporter.cli.rendering.feed_groups import group_by_problem, sort_by_severity
from exporter.cli.rendering.feed_table import render_feed_table
from exporter.cli.rendering.feed_view import STATE_COLORS, render_feed, render_feed_group
from exporter.cli.rendering.text import describe_unreadable_feeds, format_count, format_names
from exporter.ledger.page_store import PageStore
from exporter.monitoring.models import DeploymentStatus, FeedStatus

MAX_DETAILED_FEEDS = 4
"""More feeds are shown as a table."""
MAX_LISTED_PROBLEMS = 20


class ViewOptions(NamedTuple):
    only_needs_attention: bool = False
    show_all_details: bool = False
    is_watching: bool = False
    """A terminal keeps the first lines of a view that refreshes, and the last of any other."""

    def select_feeds(self, status: DeploymentStatus) -> list[FeedStatus]:
        """Return the feeds to list. The summary counts all."""
        return [
            feed
            for feed in status.feeds
            if feed.health.needs_attention or not self.only_needs_attention
        ]


def render_status(status: DeploymentStatus, page_store: PageStore, options: ViewOptions) -> Group:
    """The problems are next to the summary, so that both stay on the screen."""
    is_plain = not stdout_console.is_terminal or stdout_console.options.ascii_only
    feeds = options.select_feeds(status)
    is_table = len(status.feeds) > MAX_DETAILED_FEEDS and not options.show_all_details
    table: list[RenderableType] = []
    if is_table:
        feeds = sort_by_severity(feeds)
        table = [render_feed_table(feeds), ""] if feeds else []
        groups = group_by_problem(feed for feed in feeds if feed.health.needs_attention)
        groups, omitted_count = groups[:MAX_LISTED_PROBLEMS], len(groups[MAX_LISTED_PROBLEMS:])
    else:
        feeds.sort(key=lambda feed: feed.health.needs_attention != options.is_watching)
        groups, omitted_count = [[feed] for feed in feeds], 0
    details = list(_render_groups(groups, omitted_count, page_store, is_plain))
    legend = _render_legend([group[0] for group in groups if len(group) == 1], is_plain)
    summary = _render_summary(status, list_names=not is_table)
    if options.is_watching:
        return Group(*summary, *legend, "", *details, *table)
    return Group(*table, *details, *legend, *summary)


def _render_groups(
    groups: list[list[FeedStatus]], omitted_count: int, page_store: PageStore, is_plain: bool
) -> Iterator[RenderableType]:
    for group in groups:
        if len(group) == 1:
            yield from render_feed(group[0], page_store, is_plain)
        else:
            yield from render_feed_group(group, is_plain)
    if omitted_count:
        problems = format_count(omitted_count, "more problem")
        yield build_line((f"{problems}; see --needs-attention --details", "red"))
        yield ""


def _render_legend(feeds: Sequence[FeedStatus], is_plain: bool) -> Iterator[Text]:
    """`feeds` are those whose timeline is shown."""
    if feeds:
        include_unlisted = any(map(timeline.has_unlisted_ranges, feeds))
        legend = build_line(
            *timeline.render_legend(is_plain=is_plain, include_unlisted=include_unlisted)
        )
        legend.rstrip()
        yield legend


def _render_summary(status: DeploymentStatus, *, list_names: bool) -> Iterator[Text]:
    yield build_line(*_summarize_feeds(status), *_summarize_processes(status))
    if status.deployment.redis_error:
        yield build_line((status.deployment.redis_error, "bold red"))
    for problem in status.deployment.config_problems:
        yield build_line((problem, "bold red"))
    if status.unreadable_feed_ids:
        description = describe_unreadable_feeds(status.unreadable_feed_ids)
        yield build_line((f"Unreadable: {description}", "bold red"))
    if names := [feed.config.name for feed in status.feeds if feed.health.needs_attention]:
        subject = format_names(names) if list_names else format_count(len(names), "feed")
        yield build_line((f"Needs attention: {subject}", "bold red"))


def _summarize_feeds(status: DeploymentStatus) -> Iterator[Segment]:
    state_counts = Counter(feed.health.state for feed in status.feeds)
    states = [f"{state_counts[state]:,} {state}" for state in STATE_COLORS if state_counts[state]]
    yield f"{format_count(len(status.feeds), 'feed')}: {', '.join(states)}. "
    gaps = format_count(sum(len(feed.gaps) for feed in status.feeds), "gap")
    if unacknowledged_count := sum(len(feed.unacknowledged_gaps) for feed in status.feeds):
        yield f"{gaps}, {unacknowledged_count:,} unacknowledged. ", "bold red"
    else:
        yield f"{gaps}. "


def _summarize_processes(status: DeploymentStatus) -> Iterator[Segment]:
    deployment = status.deployment
    if deployment.worker_count:
        yield f"{format_count(deployment.worker_count, 'worker')}. "
    else:
        yield "No worker is running. ", "bold red"
    if deployment.lost_worker_count:
        yield f"{format_count(deployment.lost_worker_count, 'worker')} lost. ", "yellow"
    yield "Beat is running." if deployment.is_beat_running else ("Beat is not running.", "bold red")
