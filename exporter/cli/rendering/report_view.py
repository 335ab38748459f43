"""Renders the rows of `report` as a table, JSON objects or CSV."""

import csv
import io
from collections.abc import Sequence
from typing import NamedTuple

from rich.table import Table

from exporter.cli.rendering.console import build_line, create_table
from exporter.cli.rendering.json_documents import Document, serialize_feed_name, serialize_gap
from exporter.cli.rendering.text import escape_controls, format_count
from exporter.monitoring.day_report import DayReport, DayState
from exporter.time_range import format_duration, format_timestamp

STATE_STYLES: dict[DayState, str] = {
    "final": "green",
    "provisional": "cyan",
    "pending": "yellow",
    "gap": "bold red",
    "not_covered": "dim",
}
FORMULA_PREFIXES = ("=", "+", "-", "@")


class DayVerification(NamedTuple):
    source_record_count: int | None
    """None if no part of the day was read again."""
    missing_count: int | None
    replay_commands: list[str]


class ReportRow(NamedTuple):
    report: DayReport
    verification: DayVerification | None = None


def serialize_row(row: ReportRow) -> Document:
    report, verification = row
    return {
        "date": report.date,
        **serialize_feed_name(report.config),
        "record_count": report.record_count,
        "state": report.state,
        "gaps": [serialize_gap(gap) for gap in report.gaps],
        "covered_since": report.covered_since and format_timestamp(report.covered_since),
        **(verification._asdict() if verification else {}),
    }


def render_csv(rows: Sequence[ReportRow]) -> str:
    """The columns are the keys of the JSON. There must be a row."""
    documents = [serialize_row(row) for row in rows]
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(documents[0])
    for row, document in zip(rows, documents, strict=True):
        document["gaps"] = [
            f"{format_timestamp(gap.start)}/{format_timestamp(gap.stop)} {gap.reason}"
            for gap in row.report.gaps
        ]
        writer.writerow(map(_format_csv_cell, document.values()))
    return output.getvalue()


def _format_csv_cell(value: object) -> object:
    if isinstance(value, list):
        value = "; ".join(value)
    if not isinstance(value, str):
        return value
    # A spreadsheet would evaluate such a cell as a formula.
    prefix = "'" if value.lstrip().startswith(FORMULA_PREFIXES) else ""
    return prefix + escape_controls(value)


def render_report(rows: Sequence[ReportRow]) -> Table:
    count_headers = ["records", *(["at source"] if any(row.verification for row in rows) else [])]
    table = create_table("date", "feed", *count_headers, "state", "")
    table.columns[0].no_wrap = True
    for column in table.columns[2:-2]:
        column.justify = "right"
    for row in rows:
        report, verification = row
        counts = ["no count" if report.record_count is None else f"{report.record_count:,}"]
        if verification:
            source_count = verification.source_record_count
            counts.append("not read" if source_count is None else f"{source_count:,}")
        table.add_row(
            report.date,
            build_line(report.config.name),
            *counts,
            build_line((report.state, STATE_STYLES[report.state])),
            build_line(_describe_day(row)),
        )
    return table


def _describe_day(row: ReportRow) -> str:
    report, verification = row
    notes = [
        f"{format_duration(gap.time_range.seconds)} from {format_timestamp(gap.start)[11:]}: "
        f"{gap.reason}"
        for gap in report.gaps
    ]
    if report.covered_since:
        notes.insert(0, f"the feed starts at {format_timestamp(report.covered_since)[11:]}")
    if verification and verification.missing_count:
        notes.append(f"{format_count(verification.missing_count, 'record')} not delivered")
    return "; ".join(notes)
