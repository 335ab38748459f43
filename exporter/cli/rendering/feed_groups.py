"""Orders feeds by severity, and groups those that have the same problem."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from exporter.monitoring.models import FeedStatus, State

STATES_BY_SEVERITY: tuple[State, ...] = (
    *("failing", "stalled", "blocked"),
    *("catching_up", "paused", "ok"),
)

# A status code or an error code does not match, so different errors stay apart.
_VARIABLE_PATTERN = re.compile(
    r" \(request-id [^)]*\)"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b\d{4}-\d\d-\d\dT[\d:]+Z"
    r"|\b\d+[dhms](?: \d+[hms])?\b"
    r"|\b\d+%"
)


def sort_by_severity(feeds: Iterable[FeedStatus]) -> list[FeedStatus]:
    """Sort worst first. Ties keep their order, so that rows stay in place during `--watch`."""

    def get_sort_key(feed: FeedStatus) -> tuple[bool, int, str, int]:
        state, cause, _ = feed.health
        lag_seconds = feed.lag_seconds if cause == "backlog" else 0
        severity_index = STATES_BY_SEVERITY.index(state)
        return not feed.health.needs_attention, severity_index, cause or "", -lag_seconds

    return sorted(feeds, key=get_sort_key)


def list_problems(feed: FeedStatus) -> list[str]:
    """Return the detail of the feed's cause, then of the errors that this cause hides."""
    problems = [feed.health.detail]
    problems += [each.health.detail for each in feed.outputs if each.health.needs_attention]
    if feed.last_error and feed.last_error not in feed.health.detail:
        problems.append(f"last error: {feed.last_error}")
    return list(dict.fromkeys(problems))


def group_by_problem(feeds: Iterable[FeedStatus]) -> list[list[FeedStatus]]:
    """Group the feeds whose problems differ only in names, ids, times and shares, in order."""
    groups = defaultdict(list)
    for feed in feeds:
        config, text = feed.config, "\n".join(list_problems(feed))
        for name in (config.queue.key, config.tenant_id):
            text = text.replace(name, "")
        groups[feed.health.state, feed.health.cause, _remove_variables(text)].append(feed)
    return list(groups.values())


@lru_cache(maxsize=64)
def _remove_variables(text: str) -> str:
    return _VARIABLE_PATTERN.sub("", text)
