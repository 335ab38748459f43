"""Parsers for the two settings that hold entries: `sources` and `tenants`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from exporter.settings import parsers
from exporter.settings.parsers import MAX_DISPLAY_LENGTH, Parser, RawValue

type Entry = dict[str, Any]

UNLIMITED_RETENTION_DAYS = 36_500
"""Reaches back before the epoch, so no time expires."""
MAX_RETENTION_DAYS = 3650


def _build_list_parser(item_parser: Parser[str]) -> Parser[tuple[str, ...]]:
    return lambda raw_value: tuple(map(item_parser, parsers.parse_list(raw_value)))


def _parse_retention_days(raw_value: RawValue) -> int:
    if parsers.parse_text(raw_value).lower() == "unlimited":
        return UNLIMITED_RETENTION_DAYS
    try:
        return parsers.build_integer_parser(1, MAX_RETENTION_DAYS)(raw_value)
    except ValueError as error:
        raise ValueError(f"{error}, or unlimited") from None


SOURCE_PARSERS: Mapping[str, Parser[Any]] = {
    "name": parsers.parse_name,
    "base": parsers.parse_name,
    "api_version": parsers.build_choice_parser("v1.0", "beta"),
    "path": parsers.build_pattern_parser(r"/?\w[\w./-]*", "a path such as auditLogs/signIns"),
    "time_field": parsers.build_pattern_parser(r"\w+", "a top-level field such as createdDateTime"),
    "id_field": parsers.build_pattern_parser(r"\w+", "a top-level field such as id"),
    "version_fields": _build_list_parser(parsers.parse_field_path),
    "filter": parsers.parse_line,
    "operators": _build_list_parser(parsers.build_choice_parser("ge", "gt", "le", "lt")),
    "page_size": parsers.build_integer_parser(1, 100_000),
    "page_size_header": parsers.parse_boolean,
    "days_kept": _parse_retention_days,
    "quota": parsers.parse_name,
    "moves": parsers.parse_boolean,
}


def parse_entries(
    items: list[RawValue], key_parsers: Mapping[str, Parser[Any]], *required_keys: str
) -> tuple[Entry, ...]:
    """Parse a non-empty list of mappings with unique names, whose keys are in `key_parsers`."""
    entries = tuple(_parse_entry(item, key_parsers, required_keys) for item in items)
    if not entries:
        raise ValueError("must list at least one entry")
    [(name, count)] = Counter(entry["name"] for entry in entries).most_common(1)
    if count > 1:
        raise ValueError(f"names {name[:MAX_DISPLAY_LENGTH]} twice")
    return entries


def parse_sources(raw_value: RawValue) -> tuple[Entry, ...]:
    """Parse `sources`, where a bare name is short for an entry that has only that name."""
    items: list[RawValue] = [
        {"name": item} if isinstance(item, str) else item for item in parsers.parse_list(raw_value)
    ]
    return parse_entries(items, SOURCE_PARSERS, "name")


def _parse_entry(
    item: RawValue, key_parsers: Mapping[str, Parser[Any]], required_keys: tuple[str, ...]
) -> Entry:
    if not isinstance(item, dict):
        raise ValueError(f"must list entries that each have {' and '.join(required_keys)}")
    name = item.get("name")
    label = f"entry {name[:MAX_DISPLAY_LENGTH]!r}" if name and isinstance(name, str) else "an entry"
    entry = {}
    for key, raw_value in item.items():
        if key not in key_parsers:
            unknown_key = parsers.describe_unknown_key(key, key_parsers)
            raise ValueError(f"has {label} with the unknown key {unknown_key}")
        try:
            if raw_value != "":
                entry[key] = key_parsers[key](raw_value)
        except ValueError as error:
            raise ValueError(f"has {label} whose {key} {error}") from None
    for key in required_keys:
        if key not in entry:
            raise ValueError(f"has {label} without a {key}")
    return entry
