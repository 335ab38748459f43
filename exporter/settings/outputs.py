"""Parses the `outputs` setting."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from exporter.settings import parsers
from exporter.settings.entries import Entry, parse_entries
from exporter.settings.parsers import MAX_DISPLAY_LENGTH, Parser, RawValue
from exporter.settings.secret import MASK, Secret

FORMAT_NAMES = ("envelope", "raw", "azure_monitor")
SECRET_KEYS = ("token", "api_key", "password")
RESERVED_HEADERS = {"content-length", "content-encoding", "transfer-encoding", "host"}


@dataclass(frozen=True, kw_only=True)
class OutputConfig:
    """One entry of `outputs`. A key that its type does not have keeps the default."""

    name: str
    type: str
    tenants: tuple[str, ...] | None = None
    """Tenant names or ids. None selects all."""
    sources: tuple[str, ...] | None = None
    format: str = "envelope"
    compression: str = "none"
    batch_max_bytes: int = 4_000_000
    batch_timeout: float = 1
    """The maximum number of seconds that a record waits for its batch to fill."""
    ca_bundle: Path | None = None

    path: Path = Path()
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    token: Secret | None = None
    api_key: Secret | None = None
    username: str | None = None
    password: Secret | None = None
    index: str | None = None
    sourcetype: str | None = None
    ack_timeout: float = 300
    bucket: str = ""
    prefix: str = ""
    endpoint_url: str | None = None
    region: str | None = None

    def build_masked_entry(self) -> Entry:
        """Return the keys of this output's type that have a value, with every secret masked."""
        entry: Entry = {}
        for key in (*_COMMON_PARSERS, *_SCHEMAS[self.type].key_parsers):
            match value := getattr(self, key):
                case Secret():
                    entry[value.key] = str(value)
                case _ if key == "url":
                    entry[key] = re.sub(r"\?.*", f"?{MASK}", value)
                case {**headers} if headers:
                    entry[key] = dict.fromkeys(headers, MASK)
                case _ if value or value == 0:
                    entry[key] = value
        return entry


def _parse_names(raw_value: RawValue) -> tuple[str, ...]:
    if not (names := tuple(map(parsers.parse_name, parsers.parse_list(raw_value)))):
        raise ValueError("must list at least one name; omit it to select all")
    return names


def _parse_url(raw_value: RawValue) -> str:
    url = parsers.parse_text(raw_value)
    with suppress(ValueError):
        pattern = r"(?ai)https?://[\w.\-\[\]:]+([/?][!-\"$-~]*)?"
        if re.fullmatch(pattern, url) and urlsplit(url).hostname and urlsplit(url).port != 0:
            return url
    raise ValueError("must be a URL such as https://host:8088, with no user name or password")


def _parse_base_url(raw_value: RawValue) -> str:
    """Parse a URL to which the output appends a path. Its own path is a reverse proxy's prefix."""
    url = _parse_url(raw_value)
    if "?" in url or re.search(r"/(services/collector|_bulk)\b", url):
        raise ValueError("must be the server's origin, such as https://host:8088, with no API path")
    return url.rstrip("/")


def _parse_headers(raw_value: RawValue) -> dict[str, str]:
    if not isinstance(raw_value, dict):
        raise ValueError("must map header names to values")
    headers = {}
    for name, value in raw_value.items():
        if not re.fullmatch(r"(?a)[\w-]+", name) or not isinstance(value, str):
            raise ValueError("must map header names to values")
        if not (value.isascii() and value.isprintable()):
            raise ValueError("must have values that are one line of ASCII text")
        if name.lower() in RESERVED_HEADERS:
            raise ValueError(f"must not set {name}")
        headers[name] = value
    return headers


def _build_template_parser(literal_pattern: str, expected_form: str) -> Parser[str]:
    return parsers.build_pattern_parser(
        rf"({literal_pattern}|\{{(tenant|source|date)\}})+",
        f"{expected_form}, and may hold {{tenant}}, {{source}} and {{date}}",
    )


class _Schema(NamedTuple):
    key_parsers: Mapping[str, Parser[Any]]
    required_keys: tuple[str, ...]
    defaults: Mapping[str, object]


_SCHEMAS = {
    "file": _Schema({"path": parsers.parse_path}, ("path",), {"batch_timeout": 5}),
    "http": _Schema(
        {"url": _parse_url, "token": parsers.parse_text, "headers": _parse_headers},
        ("url",),
        {"batch_max_bytes": 1_000_000},
    ),
    "splunk_hec": _Schema(
        {
            "url": _parse_base_url,
            "token": parsers.parse_text,
            "index": _build_template_parser(r"[\w.-]", "an index name"),
            "sourcetype": _build_template_parser(r"[^{}]", "a source type"),
            "ack_timeout": parsers.parse_timeout,
        },
        ("url", "token"),
        {"format": "raw", "batch_max_bytes": 1_000_000},
    ),
    "elasticsearch": _Schema(
        {
            "url": _parse_base_url,
            "api_key": parsers.parse_text,
            "username": parsers.build_pattern_parser(r"[^:]+", "a user name without a colon"),
            "password": parsers.parse_line,
            "index": _build_template_parser(r"(?!^[_.-])[a-z0-9_.-]", "a lower-case index name"),
        },
        ("url",),
        {"index": "graph-{source}-{date}"},
    ),
    "s3": _Schema(
        {
            "bucket": parsers.build_pattern_parser(r"(?a)[\w.-]+", "a bucket name, without s3://"),
            "prefix": _build_template_parser(r"[^{}]", "a key prefix"),
            "endpoint_url": _parse_base_url,
            "region": parsers.build_pattern_parser(r"(?a)[\w-]+", "a region such as eu-west-1"),
        },
        ("bucket",),
        {"batch_timeout": 5},
    ),
}
_COMMON_PARSERS: Mapping[str, Parser[Any]] = {
    "name": parsers.parse_name,
    "type": parsers.build_choice_parser(*_SCHEMAS),
    "tenants": _parse_names,
    "sources": _parse_names,
    "format": parsers.build_choice_parser(*FORMAT_NAMES),
    "compression": parsers.build_choice_parser("none", "gzip"),
    "batch_max_bytes": parsers.build_integer_parser(1, 100_000_000),
    "batch_timeout": parsers.parse_duration,
    "ca_bundle": parsers.parse_path,
}


def parse_outputs(raw_value: RawValue) -> tuple[OutputConfig, ...] | None:
    if not (items := parsers.parse_list(raw_value)):
        return None
    # The valid keys depend on `type`, so the first pass parses only the keys that identify it.
    identifying_items: list[RawValue] = [
        {key: item.get(key, "") for key in ("name", "type")} if isinstance(item, dict) else item
        for item in items
    ]
    entries = parse_entries(identifying_items, _COMMON_PARSERS, "name", "type")
    outputs = tuple(
        _parse_output(item, _SCHEMAS[entry["type"]])
        for item, entry in zip(items, entries, strict=True)
    )
    file_outputs = [output for output in outputs if output.type == "file"]
    for first, second in combinations(file_outputs, 2):
        if (
            first.path == second.path
            and _has_common_name(first.tenants, second.tenants)
            and _has_common_name(first.sources, second.sources)
        ):
            raise ValueError(
                f"has entries {first.name!r} and {second.name!r} that write the same feeds to one "
                "path; give each its own path"
            )
    return outputs


def _has_common_name(first: tuple[str, ...] | None, second: tuple[str, ...] | None) -> bool:
    return first is None or second is None or not set(first).isdisjoint(second)


def validate_output_filters(
    outputs: Iterable[OutputConfig], tenants: Collection[str], source_names: Collection[str]
) -> None:
    """Raise `ValueError` if an output selects a tenant (name or id) or source that has no feed."""
    for output in outputs:
        for key, valid_names in (("tenants", tenants), ("sources", source_names)):
            for name in getattr(output, key) or ():
                if name not in valid_names and not (key == "tenants" and _is_id_in(name, tenants)):
                    raise ValueError(
                        f"has entry {output.name!r} whose {key} names {name!r}, which is not "
                        f"configured{parsers.suggest_name(name, valid_names)}"
                    )


def _is_id_in(name: str, tenants: Collection[str]) -> bool:
    """Whether `name` is a GUID or domain in `tenants`. Ids are compared in lower case."""
    is_id = "." in name or re.fullmatch(parsers.GUID_PATTERN, name.lower())
    return bool(is_id) and name.lower() in tenants


def _parse_output(item: RawValue, schema: _Schema) -> OutputConfig:
    secret_keys = [key for key in SECRET_KEYS if key in schema.key_parsers]
    file_parsers = {f"{key}_file": parsers.parse_path for key in secret_keys}
    [entry] = parse_entries([item], {**_COMMON_PARSERS, **schema.key_parsers, **file_parsers})
    label = f"has entry {entry['name'][:MAX_DISPLAY_LENGTH]!r}"
    for key in secret_keys:
        match [name for name in (key, f"{key}_file") if name in entry]:
            case [name]:
                entry[key] = Secret(name, entry.pop(name))
            case [_, _]:
                raise ValueError(f"{label} with both {key} and {key}_file; keep one")
    for key in schema.required_keys:
        if key not in entry:
            alternative = f" or {key}_file" if key in secret_keys else ""
            raise ValueError(f"{label} without a {key}{alternative}")
    if ("username" in entry) != ("password" in entry):
        raise ValueError(f"{label} with only one of username and password; set both")
    if "api_key" in entry and "username" in entry:
        raise ValueError(f"{label} with both api_key and username; keep one credential")
    if "token" in entry and "authorization" in map(str.lower, entry.get("headers", ())):
        raise ValueError(f"{label} with both a token and an Authorization header; keep one")
    return OutputConfig(**{**schema.defaults, **entry})
