"""Renders a record's bytes from a seed and an index.

A template in templates.json is filled in two stages: once for each of 2,000 user profiles (user,
location, app), which is cached, and then for each record (ids and timestamps), which is cheap.
"""

import json
from functools import cache
from hashlib import blake2b
from pathlib import Path
from random import Random
from string import Template

from .catalog import ALL_SOURCES, Source
from .timestamps import format_timestamp

_TEMPLATES = json.loads(Path(__file__).with_name("templates.json").read_bytes())
_RECORD_VARIABLES = ("id", "guid", "token", "number", "time", "created")
_IDENTITY_FIELDS = ("recipientAddress", "RecordType", "Operation", "ResultStatus")
_PROFILE_COUNT = 2000
_FIRST_NAMES = ["Ada", "Bo", "Chen", "Dara", "Emil", "Femi", "Gita", "Hugo", "Ines", "Jun"]
_SURNAMES = ["Abara", "Berg", "Costa", "Dvořák", "Endo", "Faraj", "García", "Holm", "Iyer", "Jäger"]
_APPS = ["Mail", "Chat", "Wiki", "Payroll", "Travel Desk", "Build Farm", "CRM", "Files", "VPN"]
_LOCATIONS = [("Wien", "AT"), ("Lagos", "NG"), ("São Paulo", "BR"), ("Osaka", "JP"), ("Pune", "IN")]
_SYSTEMS = ["Windows NT 10.0; Win64; x64", "Macintosh; Intel Mac OS X", "X11; Linux x86_64"]
_PADDING_OFFSET_COUNT = 500_000


def render_record(
    source: Source,
    seed: bytes,
    index: int,
    time: int,
    *,
    created_time: int,
    updates: tuple[str, ...] = (),
    size: int | None = None,
    update_kind: str = "outcome",
) -> bytes:
    """Render the record at `index`, with the update kinds in `updates` applied in order.

    A record is padded to `size` bytes. One that exceeds `size` is first reduced to its identity
    and the fields that `update_kind` changes.
    """
    recipient = index % source.recipient_count
    entropy = blake2b(b"%b/%d" % (seed, index - recipient), digest_size=48).hexdigest().encode()
    number = int(entropy[84:], 16)
    if source.content_type:
        time_text = format_timestamp(time, whole_seconds=True).removesuffix(b"Z")
    else:
        time_text = format_timestamp(time, whole_seconds=source.has_hidden_filter_time)
    values = {
        b"id": _format_guid(entropy),
        b"guid": _format_guid(entropy[32:]),
        b"token": entropy[64:86],
        b"number": b"%d" % number,
        b"time": time_text,
        b"created": (
            time_text
            if created_time == time
            else format_timestamp(created_time, whole_seconds=False)
        ),
    }
    profile_index = (number + recipient) % _PROFILE_COUNT
    record = _build_profile_template(source.name, profile_index, updates, None) % values
    if size is None:
        return record
    if len(record) > size:
        record = _build_profile_template(source.name, profile_index, updates, update_kind) % values
    padding_size = size - len(record) - len(b',"notes":""')
    if padding_size < 0:
        return record
    offset = number % _PADDING_OFFSET_COUNT
    padding = _generate_padding(size)[offset : offset + padding_size]
    return b'%b,"notes":"%b"}' % (record[:-1], padding)


def validate_update_kind(source: Source, update_kind: str) -> None:
    if update_kind not in _TEMPLATES[source.template_name].get("updates", ()):
        raise ValueError(f"source {source.name} does not support update_kind {update_kind!r}")


def hide_new_enum_members(source: Source, text: bytes) -> bytes:
    """Mask new enum values, as Graph does without `Prefer: include-unknown-enum-members`."""
    member = _TEMPLATES[source.template_name].get("new_enum_member")
    return text.replace(b':"%b"' % member.encode(), b':"unknownFutureValue"') if member else text


def _format_guid(digits: bytes) -> bytes:
    return b"-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:32]))


@cache
def _build_profile_template(
    source_name: str, profile_index: int, updates: tuple[str, ...], reduce_to: str | None
) -> bytes:
    values = _build_profile(profile_index) | {name: f"%({name})b" for name in _RECORD_VARIABLES}
    template = _build_source_template(source_name, updates, reduce_to)
    return template.substitute(values, event_type=ALL_SOURCES[source_name].event_type).encode()


@cache
def _build_source_template(
    source_name: str, updates: tuple[str, ...], reduce_to: str | None
) -> Template:
    """With `reduce_to`, keep only the identity and the fields that this update kind changes."""
    source = ALL_SOURCES[source_name]
    template = _TEMPLATES[source.template_name]
    record = dict(template["record"])
    for update_kind in updates:
        record |= template["updates"][update_kind]
    if reduce_to:
        updated_fields = template.get("updates", {}).get(reduce_to, ())
        field_names = {source.id_field, source.time_field, *_IDENTITY_FIELDS, *updated_fields}
        record = {name: value for name, value in record.items() if name in field_names}
    return Template(json.dumps(record, separators=(",", ":")))


def _build_profile(number: int) -> dict[str, str]:
    user, app = number % 400, _APPS[number % len(_APPS)]
    first_name, (city, country) = _FIRST_NAMES[user % 10], _LOCATIONS[user // 7 % len(_LOCATIONS)]

    def derive_guid(name: str) -> str:
        return _format_guid(blake2b(name.encode()).hexdigest().encode()).decode()

    return {
        "name": f"{first_name} {_SURNAMES[user // 10 % 10]}",
        "mail": f"{first_name.lower()}{user}@example.com",
        "user_id": derive_guid(f"user {user}"),
        "device": f"PC-{derive_guid(f'host {user}')[:7].upper()}",
        "device_id": derive_guid(f"device {user}"),
        "system": _SYSTEMS[user % len(_SYSTEMS)],
        "build": f"{140 + user % 6}.0.{7000 + user % 23 * 37}",
        "city": city,
        "country": country,
        "ip": f"2001:db8:{user:x}::{number * 31:x}" if number % 3 else f"203.0.113.{user % 250}",
        "app": app,
        "app_id": derive_guid(f"app {app}"),
        "resource_id": derive_guid(f"resource {app}"),
    }


@cache
def _generate_padding(length: int) -> bytes:
    """Generate padding with the compression ratio of text; spaces would compress far better."""
    random = Random(0)
    tokens = [random.randbytes(random.randint(3, 8)).hex() for _ in range(300)]
    return " ".join(random.choices(tokens, k=(_PADDING_OFFSET_COUNT + length) // 6)).encode()
