"""Prints styled text on a terminal, and plain text in a pipe.

Rich's markup is disabled, and untrusted text must pass through `build_line`.
"""

import json

import click
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from exporter.cli.rendering.text import escape_controls

type Segment = str | tuple[str, str]
"""A text, or `(text, style)`."""

PIPE_WIDTH = 100_000
"""Wide enough that no line wraps."""


def _create_console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    return console


stdout_console = _create_console(stderr=False)
stderr_console = _create_console(stderr=True)


def build_line(*segments: Segment) -> Text:
    """Join `segments`, and escape their control characters."""
    pairs = ((segment, "") if isinstance(segment, str) else segment for segment in segments)
    return Text.assemble(*((escape_controls(text), style) for text, style in pairs))


def print_line(*segments: Segment) -> None:
    stdout_console.print(build_line(*segments), soft_wrap=True)  # A command stays copyable.


def print_notice(text: str) -> None:
    """Print to stderr, so that stdout holds only the command's result."""
    stderr_console.print(build_line(text))


def create_table(*headers: str) -> Table:
    """Create a table whose cells wrap, because a truncated timestamp or error is unusable."""
    table = Table(box=None, pad_edge=False, show_header=any(headers), header_style="dim")
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def print_table(table: RenderableType) -> None:
    """Print `table` without the trailing spaces that pad its last column."""
    with stdout_console.capture() as capture:
        stdout_console.print(table)
    click.echo("\n".join(row.rstrip() for row in capture.get().splitlines()), color=True)


def print_json(document: object, indent: int | None = 2) -> None:
    click.echo(json.dumps(document, indent=indent))
