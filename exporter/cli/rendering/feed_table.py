"""Renders one row per feed, within the terminal's width.

It emits segments directly, because rich's `Table` takes seconds for thousands of rows.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment, Segments
from rich.style import Style

from exporter.cli.rendering.console import stdout_console
from exporter.cli.rendering.feed_view import STATE_COLORS, format_retry_delay
from exporter.cli.rendering.text import escape_controls
from exporter.monitoring.models import FeedStatus
from exporter.monitoring.retry_time import get_feed_retry_at
from exporter.time_range import format_duration

SEPARATOR = "  "
EMPTY_CELL = "-"
ELLIPSIS = "..."
MIN_NAME_WIDTH = 32
"""Columns are dropped before a name is shortened to less than this."""

_format_duration = lru_cache(maxsize=1024)(format_duration)


class Column(NamedTuple):
    header: str
    format_cell: Callable[[FeedStatus], str]
    is_required: bool = False
    """Names are shortened to make room for it."""
    is_status: bool = False
    """It is left-aligned, and has the color of the feed's state."""


def _format_retry(feed: FeedStatus) -> str:
    retry_at = get_feed_retry_at(feed)
    return format_retry_delay(retry_at, feed.now) if retry_at else EMPTY_CELL


def _format_record_age(feed: FeedStatus) -> str:
    newest_record_at = feed.get_counter("newest_record_at")
    return _format_duration(feed.now - newest_record_at) if newest_record_at else EMPTY_CELL


def _format_queue_length(feed: FeedStatus) -> str:
    return f"{feed.snapshot.queue.length:,}" if feed.config.queue.length_command else EMPTY_CELL


def _format_gap_count(feed: FeedStatus) -> str:
    return f"{len(feed.gaps):,}" if feed.gaps else EMPTY_CELL


# They follow the feed's name. A narrow terminal drops them from the end.
COLUMNS = (
    Column("state", lambda feed: feed.health.state, is_required=True, is_status=True),
    Column("cause", lambda feed: feed.health.cause or EMPTY_CELL, is_required=True, is_status=True),
    Column("lag", lambda feed: _format_duration(feed.lag_seconds), is_required=True),
    Column("retry", _format_retry, is_required=True),
    Column("gaps", _format_gap_count),
    Column("delivered", lambda feed: f"{feed.get_counter('delivered'):,}"),
    Column("queued", _format_queue_length),
    Column("newest record", _format_record_age),
)


def render_feed_table(feeds: Sequence[FeedStatus]) -> Segments:
    """Omit each column that is empty in every row."""
    names = ["feed", *(escape_controls(feed.config.name) for feed in feeds)]
    name_width, free_width = max(map(cell_len, names)), stdout_console.width
    status_columns: list[list[str]] = []
    other_columns: list[list[str]] = []
    for column in COLUMNS:
        cells = [column.header, *map(column.format_cell, feeds)]
        if cells.count(EMPTY_CELL) == len(feeds):
            continue
        width = max(map(len, cells)) + len(SEPARATOR)
        min_name_width = min(name_width, MIN_NAME_WIDTH) if column.is_required else name_width
        if status_columns and free_width - width < min_name_width:
            break
        free_width -= width
        if column.is_status:
            status_columns.append([(SEPARATOR + cell).ljust(width) for cell in cells])
        else:
            other_columns.append([cell.rjust(width) for cell in cells])

    name_width = min(name_width, free_width)
    header_style, segments = Style(dim=True), []
    for index, name in enumerate(names):
        status_text = "".join([cells[index] for cells in status_columns])
        other_text = "".join([cells[index] for cells in other_columns])
        text_style = None if index else header_style
        state_style = text_style or Style.parse(STATE_COLORS[feeds[index - 1].health.state])
        segments += [
            Segment(_fit_name(name, name_width), text_style),
            Segment(status_text, state_style),
            Segment(other_text, text_style),
            Segment.line(),
        ]
    return Segments(segments)


def _fit_name(name: str, width: int) -> str:
    """Pad `name`, or omit its middle: the source is at the end, and so is a tenant's number."""
    if cell_len(name) > width:
        kept_width = max(0, width - len(ELLIPSIS))
        source_width = len(name) - name.rfind("/")
        head_width = max((kept_width - source_width) // 2, kept_width // 4)
        tail = set_cell_size(name[::-1], kept_width - head_width)[::-1]
        name = set_cell_size(name, head_width) + ELLIPSIS + tail
    return set_cell_size(name, width)
