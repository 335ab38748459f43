"""The options and parameter types that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from exporter.settings.flags import UsageFailure
from exporter.settings.parsers import TimeSpec, parse_time_spec
from exporter.time_range import TimeRange, format_timestamp


class ParsedType(click.ParamType[Any]):
    """A parameter with the syntax of a setting."""

    def __init__(self, name: str, parser: Callable[[str], object]) -> None:
        self.name = name
        self._parser = parser

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parser(str(value).strip())
        except ValueError as error:
            self.fail(str(error), param, ctx)


TIME = ParsedType("time", parse_time_spec)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
since_option = click.option(
    "--since", type=TIME, required=True, help="ISO 8601 (UTC by default), or an age such as 7d."
)
no_wait_option = click.option(
    "--no-wait", is_flag=True, help="Exit without waiting for the workers."
)


def add_feed_filters[F: Callable[..., Any]](callback: F) -> F:
    """Add `--tenant-name` and `--source`, whose values go to the `Invocation`."""
    for flag, subject in [("--source", "source"), ("--tenant-name", "tenant, by name or id")]:
        help_text = f"Only this {subject}. May be repeated."
        callback = click.option(flag, multiple=True, metavar="NAME", help=help_text)(callback)
    return callback


def resolve_since(since: TimeSpec, now: int) -> int:
    """Return `--since` in epoch seconds. Raises `UsageFailure` unless it is before `now`."""
    if not 0 <= (start := since.resolve_time(now)) < now:
        raise UsageFailure(
            f"--since must be in the past, and it is {format_timestamp(now)} on Redis's clock"
        )
    return start


def resolve_time_range(since: TimeSpec, until: TimeSpec, now: int) -> TimeRange:
    """Raises `UsageFailure` unless the range starts before `now` and is not empty."""
    time_range = TimeRange(resolve_since(since, now), until.resolve_time(now))
    if time_range.seconds < 1:
        raise UsageFailure(
            f"--until ({format_timestamp(time_range.stop)}) must be later than "
            f"--since ({format_timestamp(time_range.start)})"
        )
    return time_range
