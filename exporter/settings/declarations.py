"""Every setting, declared once. Flags, variables, YAML keys, help and docs derive from here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, cast

from exporter.settings import parsers
from exporter.settings.entries import Entry, parse_entries, parse_sources
from exporter.settings.key_prefix import parse_key_prefix
from exporter.settings.outputs import OutputConfig, parse_outputs
from exporter.settings.parsers import Parser, Rate, RawValue, TimeSpec
from exporter.settings.redis_address import RedisAddress, parse_redis_address

PROFILE_REDIS_URLS = {
    "development": "redis://localhost:6379/0",
    "production": "redis://redis:6379/0",
    "testing": "redis://localhost:6379/0",
}
CREDENTIAL_FILE_SETTINGS = ("client_secret_file", "client_certificate", "federated_token_file")
CREDENTIAL_SETTINGS = ("client_secret", *CREDENTIAL_FILE_SETTINGS, "managed_identity")
PER_TENANT_SETTINGS = (
    *("tenant", "client_id", *CREDENTIAL_SETTINGS),
    *("cloud", "api_url", "login_url", "management_url", "sources", "queue_key", "start_from"),
)


class SettingsError(Exception):
    """A setting is missing or invalid. The message is one line, and holds no secret."""


class RawSetting(NamedTuple):
    """A value before parsing, and the variable, flag or file line that set it."""

    value: RawValue
    value_source: str


@dataclass(frozen=True)
class Declaration:
    parser: Parser[Any]
    default: str
    """Unparsed; empty for a setting that is None unless set."""
    help: str
    is_secret: bool = False
    is_file_only: bool = False


def declare_setting[T](parser: Parser[T], default: str, help_text: str, **options: bool) -> T:
    declaration = Declaration(parser, default, help_text, **options)
    return cast("T", field(metadata={"declaration": declaration}))


def _parse_tenants(raw_value: RawValue) -> tuple[Entry, ...]:
    key_parsers = {name: DECLARATIONS[name].parser for name in PER_TENANT_SETTINGS}
    key_parsers["name"] = parsers.parse_name
    return parse_entries(parsers.parse_list(raw_value), key_parsers, "name", "tenant")


def _parse_rate_limit(raw_value: RawValue) -> Rate | str:
    if raw_value == "documented":
        return "documented"
    return parsers.allow_off(parsers.parse_rate)(raw_value) or "off"


@dataclass(frozen=True, repr=False, kw_only=True)
class Settings:
    raw_settings: Mapping[str, RawSetting]
    """The settings that the user set, by name. The others have their defaults."""

    app_config: Path | None = declare_setting(
        parsers.parse_readable_path, "", "Path of the YAML file."
    )

    tenant: str | None = declare_setting(parsers.parse_tenant, "", "The tenant's GUID or domain.")
    client_id: str | None = declare_setting(
        parsers.build_pattern_parser(r"\S+", "an application (client) id", lowercase=True),
        "",
        "The application (client) id of the app registration.",
    )
    client_secret: str | None = declare_setting(
        parsers.parse_text, "", "The value of a client secret, not its id.", is_secret=True
    )
    client_secret_file: Path | None = declare_setting(
        parsers.parse_path, "", "A file that holds the client secret."
    )
    client_certificate: Path | None = declare_setting(
        parsers.parse_path, "", "A PEM or PFX file with a certificate and its unencrypted key."
    )
    federated_token_file: Path | None = declare_setting(
        parsers.parse_path, "", "A file that holds a federated token (workload identity)."
    )
    managed_identity: str | None = declare_setting(
        parsers.parse_managed_identity,
        "",
        "true for the host's managed identity, or an assigned one's client id.",
    )
    cloud: str = declare_setting(
        parsers.build_choice_parser("global", "gcc", "usgov", "usgov-dod", "china"),
        "global",
        "global, gcc, usgov, usgov-dod or china.",
    )
    api_url: str | None = declare_setting(
        parsers.parse_https_origin, "", "Graph's origin, if not the cloud's."
    )
    login_url: str | None = declare_setting(
        parsers.parse_https_origin, "", "The login service's origin, if not the cloud's."
    )
    management_url: str | None = declare_setting(
        parsers.parse_https_origin, "", "The Management Activity API's origin, if not the cloud's."
    )
    ca_bundle: Path | None = declare_setting(
        parsers.parse_readable_path,
        "",
        "CA file for Microsoft's services, if not the system's.",
    )

    sources: tuple[Entry, ...] = declare_setting(
        parse_sources, "signins", "The logs to export. In YAML, also custom sources."
    )
    tenants: tuple[Entry, ...] | None = declare_setting(
        _parse_tenants, "", "More tenants, each with a name.", is_secret=True, is_file_only=True
    )

    start_from: TimeSpec | None = declare_setting(
        parsers.parse_time_spec,
        "",
        "Where a feed starts: a time, or an age such as 7d. An earlier value extends an existing "
        "feed; a later one changes nothing. If unset, a feed with no ledger starts 7 days back, or "
        "as far back as the source keeps records if that is less. That default never extends an "
        "existing feed.",
    )
    timelag: int = declare_setting(
        parsers.build_seconds_parser(0), "120", "How far behind now the first read stays."
    )
    streams: int = declare_setting(
        parsers.build_integer_parser(1, 1000),
        "2",
        "Slices per run in a direct call. A worker sizes its slices by their records.",
    )
    stream_frame: int = declare_setting(
        parsers.build_seconds_parser(1),
        "30",
        "Seconds per such slice. Multiplied by streams, it is the period of the runs.",
    )
    rereads: tuple[int, ...] = declare_setting(
        parsers.parse_delays,
        "5m,15m,45m,2h,8h,24h,48h",
        "Delays after which time is read again, or off. All but the last need spare quota.",
    )
    lease: int = declare_setting(
        parsers.build_seconds_parser(1),
        "60",
        "Time after which a slice's lease expires unless its worker renews it.",
    )
    page_size: int | None = declare_setting(
        parsers.build_integer_parser(1, 100_000),
        "",
        "Records per request, if less than the source's maximum.",
    )
    rate_limit: Rate | str = declare_setting(
        _parse_rate_limit,
        "documented",
        "Requests per tenant and quota group, such as 5/10s, or off.",
    )
    http_timeout: float = declare_setting(
        parsers.parse_timeout, "120", "Connect and read timeout of HTTP requests."
    )

    outputs: tuple[OutputConfig, ...] | None = declare_setting(
        parse_outputs,
        "",
        "Destinations to which records are forwarded. With it, queue_type must be stream, and "
        "defaults to that.",
        is_secret=True,
        is_file_only=True,
    )
    queue_backend: str = declare_setting(
        parsers.build_choice_parser("redis", "log"), "redis", "redis or log."
    )
    queue_type: str = declare_setting(
        parsers.build_choice_parser("list", "channel", "stream"), "list", "list, channel or stream."
    )
    queue_key: str = declare_setting(
        parsers.parse_text, "ms_graph_exporter", "The key or channel that records go to."
    )
    max_queue_length: int | None = declare_setting(
        parsers.allow_off(parsers.build_integer_parser(1, 10**10)),
        "100000",
        "Unconsumed records per key at which a feed pauses, or off.",
    )
    consumer_timeout: int | None = declare_setting(
        parsers.allow_off(parsers.build_seconds_parser(1)),
        "15m",
        "A feed is blocked when its queue is not empty and no record was consumed for this long; "
        "or off.",
    )
    push_strategy: str = declare_setting(
        parsers.build_choice_parser("single", "spawn", "imap"),
        "single",
        "How a page is pushed: single (at once), spawn or imap (chunks on greenlets).",
    )
    push_mode: str = declare_setting(
        parsers.build_choice_parser("pipe", "naive"),
        "pipe",
        "pipe, or naive for a round trip per record.",
    )
    greenlets_count: int = declare_setting(
        parsers.build_integer_parser(1, 1000), "10", "Maximum number of parallel pushes per page."
    )

    redis_url: RedisAddress = declare_setting(
        parse_redis_address,
        "",
        "Redis for records, ledger, broker and schedule. The profile's Redis if unset.",
        is_secret=True,
    )
    key_prefix: str | None = declare_setting(
        parse_key_prefix,
        "",
        "Text before every Redis key and channel. On a sharded Redis it must hold a hash tag, such "
        "as {graph}:.",
    )
    state_dir: Path | None = declare_setting(
        parsers.parse_path,
        "",
        "Directory of a private, durable Redis that the command run starts, instead of redis_url.",
    )
    redis_pool_block: bool = declare_setting(
        parsers.parse_boolean, "true", "Wait for a free connection when the pool is in use."
    )
    redis_pool_gevent_queue: bool = declare_setting(
        parsers.parse_boolean, "true", "Keep the blocking pool's connections in gevent's queue."
    )
    redis_pool_max_connections: int = declare_setting(
        parsers.build_integer_parser(1, 10_000), "15", "Connections in each process's pool."
    )
    redis_pool_timeout: float = declare_setting(
        parsers.parse_timeout, "1", "How long to wait for a connection."
    )

    metrics_port: int | None = declare_setting(
        parsers.allow_off(parsers.build_integer_parser(1, 65535)),
        "off",
        "Port for /metrics and /healthz, or off.",
    )
    metrics_host: str = declare_setting(
        parsers.parse_text, "127.0.0.1", "Address for /metrics and /healthz."
    )

    @property
    def period(self) -> int:
        """Seconds between two runs of `map_streams`."""
        return self.streams * self.stream_frame

    def get_value_source(self, name: str) -> str:
        """Return the variable, flag or file line that set `name`, or "default"."""
        return self.raw_settings[name].value_source if name in self.raw_settings else "default"


DECLARATIONS: Mapping[str, Declaration] = {
    setting.name: setting.metadata["declaration"]
    for setting in fields(Settings)
    if setting.metadata
}


def get_variable_name(name: str) -> str:
    return f"GRAPH_{name.upper()}"
