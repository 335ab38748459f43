"""Renders the details of one feed, or of several that have the same problem."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding

from exporter.cli.rendering import timeline
from exporter.cli.rendering.console import build_line, stdout_console
from exporter.cli.rendering.feed_groups import list_problems
from exporter.cli.rendering.text import format_count, format_names
from exporter.ledger.models import Gap
from exporter.ledger.page_store import PageStore
from exporter.monitoring.models import FeedStatus, State
from exporter.monitoring.retry_time import get_feed_retry_at, get_output_retry_at
from exporter.queues import create_queue
from exporter.time_range import format_duration, format_timestamp

STATE_COLORS: dict[State, str] = {
    "ok": "green",
    "catching_up": "cyan",
    "paused": "yellow",
    "blocked": "red",
    "failing": "red",
    "stalled": "red",
}
BAR_WIDTH = 48
MAX_LISTED_GAPS = 10
MAX_NAMES_PER_GROUP = 6


def render_feed_group(feeds: Sequence[FeedStatus], is_plain: bool) -> Iterator[RenderableType]:
    """Show the problem that `feeds` share once, in the words of the first."""
    state, cause, _ = feeds[0].health
    style = STATE_COLORS[state]
    yield build_line(
        (format_count(len(feeds), "feed"), "bold"), "  ", (state, f"bold {style}"), f"  {cause}"
    )
    names = format_names([feed.config.name for feed in feeds], MAX_NAMES_PER_GROUP)
    yield _indent_line(names, "", is_plain)
    problems = list_problems(feeds[0])
    if any(list_problems(feed) != problems for feed in feeds):
        yield _indent_line(f"for example, {feeds[0].config.name}:", "dim", is_plain)
    for problem in problems:
        yield _indent_line(problem, style, is_plain)
    if retry_times := list(filter(None, map(get_feed_retry_at, feeds))):
        yield _indent_line(_describe_retry(min(retry_times), feeds[0].now), "", is_plain)
    yield ""


def format_retry_delay(retry_at: int, now: int) -> str:
    return f"in {format_duration(retry_at - now)}" if retry_at > now else "now"


def _describe_retry(retry_at: int, now: int) -> str:
    suffix = f", at {format_timestamp(retry_at)}" if retry_at > now else ""
    return f"next retry {format_retry_delay(retry_at, now)}{suffix}"


def render_feed(
    feed: FeedStatus, page_store: PageStore, is_plain: bool
) -> Iterator[RenderableType]:
    state, newest_record_at = feed.health.state, feed.get_counter("newest_record_at")
    record_age = format_duration(feed.now - newest_record_at)
    yield build_line(
        (feed.config.name, "bold"),
        "  ",
        (state, f"bold {STATE_COLORS[state]}"),
        f"  lag {format_duration(feed.lag_seconds)}, ",
        f"newest record {record_age} old" if newest_record_at else "no record yet",
    )
    bar = timeline.render_bar(timeline.compute_cells(feed, BAR_WIDTH), is_plain=is_plain)
    start_label = f"{' since' if bar else 'starts at'} {format_timestamp(feed.start_time)}"
    yield build_line("  ", *bar, (start_label, "dim"))
    details = [(_describe_counts(feed, page_store), ""), (_describe_late_records(feed), "")]
    for text, style in [*details, *_describe_outputs(feed), *_describe_problems(feed)]:
        if text:
            yield _indent_line(text, style, is_plain)
    yield ""


def _indent_line(text: str, style: str, is_plain: bool) -> RenderableType:
    """`Padding` keeps the indent where a line wraps. It is slow, so only long lines get it."""
    if is_plain or len(text) + 2 <= stdout_console.width:
        return build_line("  ", (text, style))
    return Padding(build_line((text, style)), (0, 0, 0, 2), expand=False)


def _describe_counts(feed: FeedStatus, page_store: PageStore) -> str:
    queue = feed.config.queue
    if queue.length_command:
        destination = f"{feed.snapshot.queue.length:,} queued in {queue.key}"
    else:
        destination = f"to {create_queue(queue, page_store).describe_destination()}"
    duplicates = format_count(feed.get_counter("duplicates"), "duplicate")
    return f"{feed.get_counter('delivered'):,} delivered, {duplicates} dropped, {destination}"


def _describe_outputs(feed: FeedStatus) -> Iterator[tuple[str, str]]:
    """Yield `(text, style)` pairs. The feed's own line shows the detail of one output."""
    for output in feed.outputs:
        name, state, health = output
        items = [health.state, f"{feed.get_counter(f'forwarded:{name}'):,} accepted"]
        if state.pending_count:
            items.append(
                f"{state.pending_count:,} pending for {format_duration(state.lag_seconds)}"
            )
        if state.dead_letter_count:
            items.append(format_count(state.dead_letter_count, "dead letter"))
        if health != feed.health and (retry_at := get_output_retry_at(output, feed.now)):
            items.append(f"next retry {format_retry_delay(retry_at, feed.now)}")
        style = STATE_COLORS[health.state] if health.cause else ""
        yield f"output {name}: {', '.join(items)}", style
        if health.needs_attention and health != feed.health:
            yield health.detail, style


def _describe_late_records(feed: FeedStatus) -> str:
    """List the records that each re-read found, which shows whether it is worth its quota."""
    late_counts = dict.fromkeys(feed.config.reread_delays, 0) | {
        int(delay): count for delay, count in feed.get_labeled_counters("late").items()
    }
    items = [
        f"{count:,} after {format_duration(delay)}" for delay, count in sorted(late_counts.items())
    ]
    return f"found late: {', '.join(items)}" if items and feed.get_counter("delivered") else ""


def _describe_problems(feed: FeedStatus) -> Iterator[tuple[str, str]]:
    """Yield `(text, style)` pairs."""
    if omitted_gaps := feed.gaps[:-MAX_LISTED_GAPS]:
        yield f"{format_count(len(omitted_gaps), 'earlier gap')}, which --json lists", "red"
    for gap in feed.gaps[-MAX_LISTED_GAPS:]:
        yield _describe_gap(gap), "yellow" if gap.is_acknowledged else "red"
    state, _, detail = feed.health
    backlog_seconds = feed.get_labeled_counters("pending").get("backlog")
    if detail and backlog_seconds and state != "failing":
        yield f"{detail} ({format_duration(backlog_seconds)} pending)", STATE_COLORS[state]
    else:
        yield detail, STATE_COLORS[state]
    if feed.last_error and feed.last_error != detail:
        yield f"last error: {feed.last_error}", "red"
    if retry_at := get_feed_retry_at(feed):
        yield _describe_retry(retry_at, feed.now), ""


def _describe_gap(gap: Gap) -> str:
    notes = [f"recorded {format_timestamp(gap.recorded_at)}"] if gap.recorded_at else []
    notes += ["acknowledged"] if gap.is_acknowledged else []
    return (
        f"gap of {format_duration(gap.time_range.seconds)} from {format_timestamp(gap.start)}: "
        f"{gap.reason}{f' ({", ".join(notes)})' if notes else ''}"
    )
