"""Parsers for the values of settings.

The file, flags and variables all arrive as text, so each value type has one parser. A parser
raises `ValueError` with the expected form, and never includes the value, which may be a secret.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from exporter.time_range import DAY_SECONDS, parse_timestamp

type RawValue = str | list[RawValue] | dict[str, RawValue]
type Parser[T] = Callable[[RawValue], T]

UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": DAY_SECONDS}
MAX_DURATION_SECONDS = 3650 * DAY_SECONDS
MAX_LINE_LENGTH = 10_000
MAX_LIST_LENGTH = 10_000
MAX_DISPLAY_LENGTH = 200
"""The number of characters of a name or value that an error message includes."""
LIST_SEPARATORS = ",|"
QUOTE_CHARACTERS = tuple("\"'\u2018\u2019\u201c\u201d")
"""Straight quotes, and the typographic ones that a word processor substitutes."""
OFF_VALUES = {"off", "false", "no"}
GUID_PATTERN = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
MULTI_TENANT_AUTHORITIES = {"common", "organizations", "consumers"}


class TimeSpec(NamedTuple):
    """Epoch seconds or, if `is_relative`, the number of seconds before now."""

    seconds: int
    is_relative: bool

    def resolve_time(self, now: int) -> int:
        return now - self.seconds if self.is_relative else self.seconds


class Rate(NamedTuple):
    request_count: float
    window_seconds: float


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a message suffix with the closest valid name, or "" if none is close."""
    matches = get_close_matches(name[:MAX_DISPLAY_LENGTH].lower(), list(valid_names), n=1)
    return f"; did you mean {matches[0]}?" if matches else ""


def describe_unknown_key(key: str, valid_keys: Iterable[str]) -> str:
    """Quote `key` and suggest a valid one. Omit a value that a typo has joined to the key."""
    key_name = re.split(r"[:=\s]", key[:MAX_DISPLAY_LENGTH])[0]
    suggestion = suggest_name(key_name, valid_keys)
    if not suggestion and not re.fullmatch(r"[A-Za-z_.-]*", key_name):
        return "(hidden, because it may be part of a secret)"
    return f"{key_name!r}{suggestion}"


def strip_quotes(text: str) -> str:
    """Remove surrounding whitespace and one pair of quotes, which `--env-file` passes on."""
    match = re.fullmatch(r"""\s*(?:"([^"]*)"|'([^']*)')\s*""", text)
    return (match[1] or match[2] or "" if match else text).strip()


def parse_line(raw_value: RawValue) -> str:
    if not isinstance(raw_value, str) or not raw_value.isprintable():
        raise ValueError("must be one line of text")
    if len(raw_value) > MAX_LINE_LENGTH:
        raise ValueError(f"must have at most {MAX_LINE_LENGTH} characters")
    return raw_value


def parse_text(raw_value: RawValue) -> str:
    """Parse one line, and reject the unmatched or nested quotes that `strip_quotes` leaves."""
    text = parse_line(raw_value)
    if text.startswith(QUOTE_CHARACTERS) or text.endswith(QUOTE_CHARACTERS):
        raise ValueError("must not start or end with a quote")
    return text


def parse_list(raw_value: RawValue) -> list[RawValue]:
    if isinstance(raw_value, dict):
        raise ValueError("must be a list")
    items = re.split(f"[{LIST_SEPARATORS}]", raw_value) if isinstance(raw_value, str) else raw_value
    if len(items) > MAX_LIST_LENGTH:
        raise ValueError(f"must have at most {MAX_LIST_LENGTH} items")
    stripped_items = (strip_quotes(item) if isinstance(item, str) else item for item in items)
    return [item for item in stripped_items if item]


def build_pattern_parser(
    pattern: str, expected_form: str, *, lowercase: bool = False
) -> Parser[str]:
    def parse_match(raw_value: RawValue) -> str:
        text = parse_text(raw_value).lower() if lowercase else parse_text(raw_value)
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {expected_form}")
        return text

    return parse_match


def build_choice_parser(*choices: str) -> Parser[str]:
    return build_pattern_parser("|".join(choices), "one of " + ", ".join(choices), lowercase=True)


def parse_boolean(raw_value: RawValue) -> bool:
    text = parse_text(raw_value).lower()
    if text not in {"true", "yes", "on", "1", "0", *OFF_VALUES}:
        raise ValueError("must be true or false")
    return text not in {"0", *OFF_VALUES}


def build_integer_parser(minimum: int, maximum: int) -> Parser[int]:
    def parse_integer(raw_value: RawValue) -> int:
        text = parse_text(raw_value)
        if not re.fullmatch(r"\d(_?\d){0,18}", text) or not minimum <= int(text) <= maximum:
            raise ValueError(f"must be an integer from {minimum} to {maximum}")
        return int(text)

    return parse_integer


def parse_duration(raw_value: RawValue) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", parse_text(raw_value))
    if not match or (seconds := float(match[1]) * UNIT_SECONDS[match[2]]) > MAX_DURATION_SECONDS:
        raise ValueError("must be a duration such as 90, 30s, 5m, 4h or 7d, up to 3650d")
    return seconds


def parse_timeout(raw_value: RawValue) -> float:
    if not (seconds := parse_duration(raw_value)):
        raise ValueError("must be a duration above zero")
    return seconds


def build_seconds_parser(minimum: int) -> Parser[int]:
    def parse_seconds(raw_value: RawValue) -> int:
        seconds = round(parse_duration(raw_value), 6)
        if seconds < minimum or not seconds.is_integer():
            raise ValueError(f"must be a duration in whole seconds, at least {minimum}s")
        return int(seconds)

    return parse_seconds


def parse_delays(raw_value: RawValue) -> tuple[int, ...]:
    delays = map(allow_off(build_seconds_parser(1)), parse_list(raw_value))
    return tuple(sorted({delay for delay in delays if delay}))


def parse_time_spec(raw_value: RawValue) -> TimeSpec:
    with suppress(ValueError):
        text = parse_text(raw_value)
        # Digits alone are a duration, unless they can be a date such as 20270101.
        if re.fullmatch(r"[\d.]{1,7}|[\d.]+ ?[smhd]", text):
            return TimeSpec(int(parse_duration(text)), is_relative=True)
        if (epoch_seconds := parse_timestamp(text.upper())) >= 0:
            return TimeSpec(int(epoch_seconds), is_relative=False)
    raise ValueError("must be an ISO 8601 time such as 2027-01-31T08:00:00Z, or an age such as 7d")


def parse_rate(raw_value: RawValue) -> Rate:
    pattern = r"([1-9]\d{0,8}) ?/ ?(\d{1,9}(?:\.\d+)?)?([smhd])"
    match = re.fullmatch(pattern, parse_text(raw_value))
    if not match or not (window_seconds := float(match[2] or 1) * UNIT_SECONDS[match[3]]):
        raise ValueError("must be requests per duration, such as 5/10s")
    return Rate(int(match[1]), window_seconds)


def allow_off[T](parser: Parser[T]) -> Parser[T | None]:
    """Extend `parser` to return None for `off`."""

    def parse_value_or_off(raw_value: RawValue) -> T | None:
        if isinstance(raw_value, str) and raw_value.lower() in OFF_VALUES:
            return None
        try:
            return parser(raw_value)
        except ValueError as error:
            raise ValueError(f"{error}, or off") from None

    return parse_value_or_off


def parse_path(raw_value: RawValue) -> Path:
    """Return an absolute path, without opening the file."""
    try:
        return Path(parse_text(raw_value)).expanduser().absolute()
    except RuntimeError:
        raise ValueError("must be a path in which ~ names an existing home directory") from None


def parse_readable_path(raw_value: RawValue) -> Path:
    path = parse_path(raw_value)
    try:
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"must be a file that can be read ({error.strerror})") from None
    return path


def parse_https_origin(raw_value: RawValue) -> str:
    url = parse_text(raw_value).lower().rstrip("/")
    with suppress(ValueError):
        if re.fullmatch(r"https://[\w.\-\[\]:]+", url) and urlsplit(url).port != 0:
            return url
    raise ValueError("must be an HTTPS origin with no path, such as https://graph.microsoft.com")


def parse_managed_identity(raw_value: RawValue) -> str | None:
    """Return `system` for the system-assigned identity, or a user-assigned one's client id."""
    text = parse_text(raw_value).lower()
    if re.fullmatch(f"system|{GUID_PATTERN}", text):
        return text
    try:
        return "system" if parse_boolean(text) else None
    except ValueError:
        raise ValueError("must be true, false or the client id of an identity") from None


def parse_tenant(raw_value: RawValue) -> str:
    expected_form = "one tenant's GUID or domain, such as contoso.onmicrosoft.com"
    tenant = build_pattern_parser(r"[a-z0-9][a-z0-9.-]*", expected_form, lowercase=True)(raw_value)
    if tenant in MULTI_TENANT_AUTHORITIES:
        raise ValueError(f"must be {expected_form}; {tenant} identifies no tenant")
    return tenant


parse_name = build_pattern_parser(
    r"\w[\w.-]*", "a name of letters, digits, dots, hyphens and underscores"
)
parse_field_path = build_pattern_parser(r"\w+(\.\w+)*", "a field such as id or status.errorCode")
