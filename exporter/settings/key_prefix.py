"""The syntax of `key_prefix`, and its hash tag."""

import re

from exporter.settings.parsers import RawValue, parse_text

MAX_PREFIX_LENGTH = 100
NAME_PATTERN = r"[A-Za-z0-9_.:/@=+-]"
"""The prefix becomes part of subscription patterns, ACL patterns and Lua string literals."""
HASH_TAG_PATTERN = rf"\{{({NAME_PATTERN}+)\}}"
HASH_TAG_REMEDY = 'set key_prefix to a hash tag, such as "{graph}:"'


def parse_key_prefix(raw_value: RawValue) -> str:
    if isinstance(raw_value, dict):
        raise ValueError('must be quoted in YAML if it has a hash tag, as in "{graph}:"')
    text = parse_text(raw_value)
    pattern = rf"{NAME_PATTERN}*({HASH_TAG_PATTERN}{NAME_PATTERN}*)?"
    if len(text) > MAX_PREFIX_LENGTH or not re.fullmatch(pattern, text):
        raise ValueError(
            f"must have at most {MAX_PREFIX_LENGTH} letters, digits and characters of _.:/@=+-, "
            "with at most one hash tag, as in prod: or {graph}:"
        )
    return text


def find_hash_tag(key_prefix: str | None) -> str | None:
    """Return the text in braces, from which a sharded Redis computes the slot of every key."""
    match = re.search(HASH_TAG_PATTERN, key_prefix or "")
    return match[1] if match else None
