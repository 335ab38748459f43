"""Draws a feed's time, from its start to its watermark, as a bar."""

from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from exporter.cli.rendering.console import Segment
from exporter.monitoring.models import FeedStatus
from exporter.time_range import TimeRange


class CellKind(IntEnum):
    """A cell shows the highest kind that overlaps it, so that a gap of one second is visible."""

    FINAL = 0
    NOT_LISTED = 1
    AWAITS_REREAD = 2
    PENDING = 3
    GAP = 4


class CellFormat(NamedTuple):
    label: str
    terminal_symbol: str
    plain_symbol: str
    style: str


CELL_FORMATS = {
    CellKind.FINAL: CellFormat("final", "█", "#", "green"),
    CellKind.AWAITS_REREAD: CellFormat("awaits a re-read", "▒", "+", "cyan"),
    CellKind.PENDING: CellFormat("pending", "░", ".", "yellow"),
    CellKind.GAP: CellFormat("gap", "X", "X", "bold red"),
    CellKind.NOT_LISTED: CellFormat("see `slices list`", "?", "?", "dim"),
}


def compute_cells(feed: FeedStatus, width: int) -> list[CellKind]:
    """Return no cells for a feed that starts in the future."""
    snapshot = feed.snapshot
    extent = TimeRange(feed.start_time, snapshot.state.watermark)
    if extent.seconds <= 0:
        return []
    cells = [CellKind.FINAL] * width

    def mark_range(time_range: TimeRange, kind: CellKind) -> None:
        first = max(0, (time_range.start - extent.start) * width // extent.seconds)
        last = min(width - 1, ((time_range.stop - extent.start) * width - 1) // extent.seconds)
        for index in range(first, last + 1):
            cells[index] = max(cells[index], kind)

    for pending in snapshot.ranges:
        mark_range(
            pending.time_range, CellKind.AWAITS_REREAD if pending.delay else CellKind.PENDING
        )
    if has_unlisted_ranges(feed):
        listed_until = snapshot.ranges[-1].stop if snapshot.ranges else extent.start
        mark_range(TimeRange(listed_until, extent.stop), CellKind.NOT_LISTED)
    for gap in feed.gaps:
        mark_range(gap.time_range, CellKind.GAP)
    return cells


def has_unlisted_ranges(feed: FeedStatus) -> bool:
    return feed.snapshot.range_count > len(feed.snapshot.ranges)


def render_bar(cells: list[CellKind], *, is_plain: bool) -> list[Segment]:
    segments: list[Segment] = []
    for kind, equal_cells in groupby(cells):
        cell_format = CELL_FORMATS[kind]
        symbol = cell_format.plain_symbol if is_plain else cell_format.terminal_symbol
        segments.append((symbol * len(list(equal_cells)), cell_format.style))
    return segments


def render_legend(*, is_plain: bool, include_unlisted: bool) -> list[Segment]:
    return [
        segment
        for kind, cell_format in CELL_FORMATS.items()
        if include_unlisted or kind != CellKind.NOT_LISTED
        for segment in (*render_bar([kind], is_plain=is_plain), (f" {cell_format.label}  ", "dim"))
    ]
