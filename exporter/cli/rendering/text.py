"""Formats counts, names and untrusted text as plain strings."""

import re
from collections.abc import Collection

# Control characters but the tab, line separators, bidirectional marks and lone surrogates.
_CONTROL_PATTERN = re.compile(
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
MAX_LISTED_NAMES = 12


def escape_controls(text: str) -> str:
    """Return one line without terminal controls. JSON text keeps its value under these escapes."""
    return _CONTROL_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_names(names: Collection[str], max_count: int = MAX_LISTED_NAMES) -> str:
    """Join the first `max_count` in sorted order, and count the others."""
    listed_names = ", ".join(sorted(names)[:max_count])
    omitted_count = len(names) - max_count
    return f"{listed_names} and {omitted_count:,} more" if omitted_count > 0 else listed_names


def describe_unreadable_feeds(feed_ids: Collection[str]) -> str:
    return (
        f"the ledger of {format_names(feed_ids)} is damaged or in an earlier format; "
        "a worker with that feed in its settings repairs or migrates it"
    )
