"""Limits a query to the time that its source retains."""

from datetime import UTC, datetime

from .catalog import Source
from .model import App, Options
from .query import Query
from .responses import HttpError, build_graph_error
from .timestamps import DAY, SECOND, get_current_time

_FREE_TIER_RETENTION_DAYS = 7


def apply_retention(query: Query, app: App, options: Options) -> None:
    """Raise the retention error if the source reports one; otherwise omit the expired time."""
    retention_days = _get_retention_days(query.source, app, options)
    retention_start = get_current_time() - round(retention_days * DAY)
    if query.source.reports_retention:
        retention_start -= retention_start % DAY
        if 0 < query.min_time < retention_start:
            raise build_retention_error(retention_start // SECOND)
    query.min_time = max(query.min_time, retention_start)


def build_retention_error(retention_start: float) -> HttpError:
    """`retention_start` is in epoch seconds."""
    start = datetime.fromtimestamp(retention_start, UTC)
    message = (
        "Specified argument was out of the range of valid values. (Parameter 'Minimum allowed "
        f"time for activityDateTime is {start.month}/{start.day}/{start.year} "
        f"{start.hour % 12 or 12}:{start:%M:%S} {'AM' if start.hour < 12 else 'PM'}')"
    )
    return build_graph_error(400, "UnknownError", message)


def _get_retention_days(source: Source, app: App, options: Options) -> float:
    is_free_tier = source.reports_retention and "P1" not in app.licenses
    return options.get_retention_days(source, _FREE_TIER_RETENTION_DAYS if is_free_tier else None)
