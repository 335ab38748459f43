"""Builds feeds from the settings. A feed is one source of one tenant, with its record queue."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import msgspec
from xxhash import xxh3_64_hexdigest

from exporter.ledger.keys import KeySpace, is_reserved_name
from exporter.ledger.models import FeedConfig, QueueConfig, RateLimitBucket
from exporter.microsoft.clouds import CLOUDS
from exporter.microsoft.tenant import Tenant
from exporter.pipeline.output_selection import OutputSelector
from exporter.queues import QUEUE_TYPES
from exporter.settings import Settings, SettingsError, get_variable_name
from exporter.settings.declarations import CREDENTIAL_SETTINGS
from exporter.settings.entries import Entry
from exporter.settings.outputs import validate_output_filters
from exporter.settings.parsers import Rate, TimeSpec
from exporter.sources.base import Quota, SourceSpec
from exporter.sources.catalog import build_source_spec
from exporter.time_range import DAY_SECONDS

MIN_TIMELAG = 1
"""A query is padded by one second, which must be in the past too."""


class MissingCredentialsError(SettingsError):
    """The settings name no tenant or no way to authenticate. Only fetching needs them."""


@dataclass(frozen=True)
class Feed:
    tenant: Tenant
    source_spec: SourceSpec
    config: FeedConfig
    start_from: TimeSpec | None = None

    @property
    def cloud_warning(self) -> str | None:
        """Why the feed may not work, although it is tried."""
        if self.source_spec.name in CLOUDS[self.tenant.cloud].unsupported_sources:
            return f"Microsoft does not list this source for the cloud {self.tenant.cloud}"
        return None


def build_feeds(settings: Settings) -> list[Feed]:
    """Return every feed, in the order of the settings. Raises `SettingsError`."""
    entries: list[Entry] = list(settings.tenants or ())
    listed_tenants = {entry["tenant"] for entry in entries}
    if not entries or (settings.tenant and settings.tenant not in listed_tenants):
        entries.insert(0, {})
    feeds: dict[str, Feed] = {}
    for entry in entries:
        for feed in _build_tenant_feeds(settings, entry):
            if feeds.setdefault(feed.config.id, feed) is not feed:
                value_source = settings.get_value_source("tenants")
                raise SettingsError(f"tenants (from {value_source}) has {feed.config.id} twice")
    _validate_outputs(settings, [feed.config for feed in feeds.values()])
    return list(feeds.values())


def _validate_outputs(settings: Settings, configs: list[FeedConfig]) -> None:
    if not settings.outputs:
        return
    prefix = f"outputs (from {settings.get_value_source('outputs')})"
    tenants = {name for config in configs for name in (config.tenant_name, config.tenant_id)}
    try:
        validate_output_filters(settings.outputs, tenants, {each.source_name for each in configs})
    except ValueError as error:
        raise SettingsError(f"{prefix} {error}") from None
    selector = OutputSelector(settings.outputs)
    forwarded_keys = {each.queue.key for each in configs if selector.list_output_names(each.label)}
    for config in configs:
        if config.queue.key in forwarded_keys and not selector.list_output_names(config.label):
            raise SettingsError(
                f"{prefix} has no entry that selects {config.name}, whose records would be trimmed "
                f"from the shared stream {config.queue.key}; select it, or change its queue_key"
            )


def build_feed_id(tenant_id: str, spec: SourceSpec) -> str:
    return f"{tenant_id}/{spec.name}"


def build_queue_config(settings: Settings, name: str, key_suffix: str | None = None) -> QueueConfig:
    """`name` is the queue's key without `key_prefix`. Raises `SettingsError` if it is reserved."""
    key = KeySpace(settings.key_prefix).get_queue_key(name)
    if is_reserved_name(name):
        raise SettingsError(
            f"the ledger or Celery uses the key {key}; change queue_key, or rename the tenant or "
            "source that ends it"
        )
    type_name = settings.queue_type if settings.queue_backend == "redis" else settings.queue_backend
    return QueueConfig(
        type=type_name,
        key=key,
        key_suffix=key_suffix,
        redis_type=QUEUE_TYPES[type_name].redis_type,
        length_command=QUEUE_TYPES[type_name].length_command,
        max_length=settings.max_queue_length,
        consumer_timeout=settings.consumer_timeout,
    )


def build_source_suffix(source_name: str) -> str:
    """Return what a source adds to its tenant's `queue_key`."""
    return "" if source_name == "signins" else f":{source_name}"


def build_copy_config(config: FeedConfig, settings: Settings, key: str) -> FeedConfig:
    """Return the config of a temporary feed that reads `config`'s source once, into `key`."""
    queue_type = config.queue.type if config.queue.redis_type else "list"
    copy_settings = replace(
        settings, queue_backend="redis", queue_type=queue_type, consumer_timeout=None
    )
    queue = build_queue_config(copy_settings, KeySpace(settings.key_prefix).get_queue_name(key))
    return msgspec.structs.replace(
        config,
        id=f"{config.id}@{key}",
        name=f"{config.name} (replay to {key})",
        queue=msgspec.structs.replace(queue, max_length=config.queue.max_length),
        read_delays=(0,),
        source_digest="",  # No worker updates this config when the source changes.
    )


def _build_tenant_feeds(settings: Settings, entry: Entry) -> Iterator[Feed]:
    """Build the feeds of one entry of `tenants`. An empty entry is the top-level tenant."""
    overrides = {name: value for name, value in entry.items() if name != "name"}
    if any(overrides.get(kind) for kind in CREDENTIAL_SETTINGS):
        overrides = dict.fromkeys(CREDENTIAL_SETTINGS) | overrides
    tenant_settings = replace(settings, **overrides)

    def get_value_source(name: str) -> str:
        return settings.get_value_source("tenants" if name in entry else name)

    tenant = _build_tenant(tenant_settings, entry.get("name"), get_value_source)
    has_own_key = "queue_key" in entry
    tenant_suffix = f":{entry['name']}" if entry and not has_own_key else ""
    for source_entry in tenant_settings.sources:
        try:
            spec = build_source_spec(source_entry)
        except ValueError as error:
            raise SettingsError(f"sources (from {get_value_source('sources')}) {error}") from None
        suffix = tenant_suffix + build_source_suffix(spec.name)
        queue = build_queue_config(
            settings, tenant_settings.queue_key + suffix, None if has_own_key else suffix
        )
        config = _build_feed_config(settings, tenant, spec, queue)
        yield Feed(tenant, spec, config, tenant_settings.start_from)


def _build_feed_config(
    settings: Settings, tenant: Tenant, spec: SourceSpec, queue: QueueConfig
) -> FeedConfig:
    min_retention_days = min(spec.min_retention_days or spec.retention_days, spec.retention_days)
    margin_seconds = spec.retention_margin_seconds
    return FeedConfig(
        id=build_feed_id(tenant.id, spec),
        tenant_id=tenant.id,
        tenant_name=tenant.name,
        source_name=spec.name,
        name=f"{tenant.name}/{spec.name}",
        queue=queue,
        timelag=max(settings.timelag, MIN_TIMELAG),
        streams=settings.streams,
        stream_frame=settings.stream_frame,
        read_delays=(0, *settings.rereads),
        lease_seconds=settings.lease,
        retention_seconds=spec.retention_days * DAY_SECONDS - margin_seconds,
        min_retention_seconds=min_retention_days * DAY_SECONDS - margin_seconds,
        max_slice_seconds=spec.max_slice_seconds,
        max_parallel_slices=spec.max_parallel_slices,
        max_arrival_delay_seconds=spec.max_arrival_delay_seconds,
        page_size=min(settings.page_size or spec.page_size, spec.page_size),
        buckets=tuple(_build_buckets(tenant, spec.quota, settings.rate_limit)),
        identity=msgspec.json.encode(spec.identity).decode(),
        source_digest=xxh3_64_hexdigest(repr(spec).encode()),
    )


def _build_buckets(
    tenant: Tenant, quota: Quota, rate_limit: Rate | str
) -> Iterator[RateLimitBucket]:
    """A `rate_limit` replaces the tenant's limit, and scales the app's by the same factors."""
    tenant_bucket_id = f"{tenant.id}/{quota.group}"
    if rate_limit == "off":  # The bucket still holds the pause after a 429.
        yield RateLimitBucket(tenant_bucket_id, 1, 0)
        return
    rate = quota.tenant_rate if isinstance(rate_limit, str) else rate_limit
    yield RateLimitBucket(tenant_bucket_id, *rate)
    if quota.app_rate:
        yield RateLimitBucket(
            f"app/{tenant.app_id}/{quota.group}",
            quota.app_rate.request_count * rate.request_count / quota.tenant_rate.request_count,
            quota.app_rate.window_seconds * rate.window_seconds / quota.tenant_rate.window_seconds,
        )


def _build_tenant(
    settings: Settings, name: str | None, get_value_source: Callable[[str], str]
) -> Tenant:
    tenant_clause = f" for the tenant {name}" if name else ""

    def describe_missing(setting: str) -> str:
        return (
            f"{setting} is not set{tenant_clause}: "
            f"give it in the config file, as --{setting} or as {get_variable_name(setting)}"
        )

    kinds = [kind for kind in CREDENTIAL_SETTINGS if getattr(settings, kind)]
    if not settings.tenant:
        raise MissingCredentialsError(describe_missing("tenant"))
    if not settings.client_id and kinds != ["managed_identity"]:
        raise MissingCredentialsError(describe_missing("client_id"))
    if not kinds:
        alternatives = ", ".join(CREDENTIAL_SETTINGS[1:])
        raise MissingCredentialsError(
            f"{describe_missing('client_secret')}, or set one of {alternatives}"
        )
    if len(kinds) > 1:
        conflicting = " and ".join(f"{kind} (from {get_value_source(kind)})" for kind in kinds)
        raise SettingsError(f"{conflicting} are set together{tenant_clause}: keep one credential")
    cloud = CLOUDS[settings.cloud]
    return Tenant(
        id=settings.tenant,
        name=name or settings.tenant,
        cloud=settings.cloud,
        api_url=settings.api_url or cloud.api_url,
        login_url=settings.login_url or cloud.login_url,
        management_url=settings.management_url or cloud.management_url,
        client_id=settings.client_id or "",
        credential_kind=kinds[0],
        credential=getattr(settings, kinds[0]),
    )
