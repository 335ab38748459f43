"""Checks that the configured feeds agree with each other, their quota and the running workers."""

from collections.abc import Collection, Iterator, Sequence

from exporter.cli.checks.finding import Finding
from exporter.cli.rendering.text import format_names
from exporter.ledger.models import FeedConfig, FeedSnapshot, FeedState, QueueState, Volume
from exporter.microsoft.discovery import resolve_tenant_guid
from exporter.microsoft.errors import ServiceError, UnknownTenantError
from exporter.microsoft.session import HttpSession
from exporter.monitoring.health import OVER_QUOTA_REMEDY, describe_conflict
from exporter.monitoring.models import FeedStatus
from exporter.monitoring.quota_demand import compute_quota_shares
from exporter.pipeline.feeds import Feed


class GuidResolver:
    """Maps the spellings of a tenant to one value, with at most one request per spelling."""

    def __init__(self, session: HttpSession) -> None:
        self._session = session
        self._unknown_tenants: set[tuple[str, str]] = set()
        self._failed_login_urls: set[str] = set()

    def resolve_tenant(self, login_url: str, tenant_id: str) -> str:
        """Return the GUID, or `tenant_id` if discovery fails. Authentication reports the error."""
        tenant_key = login_url, tenant_id
        if login_url not in self._failed_login_urls and tenant_key not in self._unknown_tenants:
            try:
                return resolve_tenant_guid(self._session, login_url, tenant_id)
            except UnknownTenantError:
                self._unknown_tenants.add(tenant_key)
            except ServiceError:
                self._failed_login_urls.add(login_url)
        return tenant_id


def check_quota_demand(
    configs: Sequence[FeedConfig], feed_ids: Collection[str]
) -> Iterator[Finding]:
    """Warn about those of `feed_ids` whose quota cannot carry `configs`, even with no records."""
    idle_feeds = [
        FeedSnapshot(
            FeedState(config, start_time=0, watermark=0, advanced_at=0, volume=Volume(0, 0)),
            QueueState(),
            is_active=True,
        )
        for config in configs
    ]
    shares = compute_quota_shares(idle_feeds)
    overloaded = [config for config in configs if config.id in feed_ids and shares[config.id] > 1]
    if overloaded:
        yield Finding(
            "warning",
            "quota",
            f"even with no records, {format_names([config.name for config in overloaded])} would "
            f"need up to {max(shares[config.id] for config in overloaded):.0%} of the quota; "
            f"{OVER_QUOTA_REMEDY}",
        )


def check_duplicate_tenants(feeds: Sequence[Feed], resolver: GuidResolver) -> Iterator[Finding]:
    first_feeds: dict[tuple[str, str], Feed] = {}
    for feed in feeds:
        tenant_guid = resolver.resolve_tenant(feed.tenant.login_url, feed.tenant.id)
        first_feed = first_feeds.setdefault((tenant_guid, feed.config.source_name), feed)
        if first_feed is not feed:
            yield Finding(
                "failed",
                f"tenant of {feed.config.name}",
                f"{feed.tenant.id} and {first_feed.tenant.id} are the same tenant, so this feed "
                f"duplicates {first_feed.config.name}; remove one of them",
            )


def check_conflicts(
    feeds: Sequence[Feed], ledger_feeds: Sequence[FeedStatus], resolver: GuidResolver
) -> Iterator[Finding]:
    """Fail for each feed that running workers deliver to another queue."""
    active_configs = [
        feed.config
        for feed in ledger_feeds
        if feed.snapshot.is_active and not feed.snapshot.state.is_replay_copy
    ]
    for feed in feeds:
        active_config = _find_same_feed(feed, active_configs, resolver)
        queue, active_queue = feed.config.queue, (active_config or feed.config).queue
        if (queue.type, queue.key) != (active_queue.type, active_queue.key):
            yield Finding(
                "failed", f"queue of {feed.config.name}", describe_conflict(active_queue, queue)
            )


def _find_same_feed(
    feed: Feed, configs: Sequence[FeedConfig], resolver: GuidResolver
) -> FeedConfig | None:
    candidates = [config for config in configs if config.source_name == feed.config.source_name]
    for config in candidates:
        if config.id == feed.config.id or config.tenant_id == feed.tenant.id:
            return config
    login_url = feed.tenant.login_url
    tenant_guid = resolver.resolve_tenant(login_url, feed.tenant.id)
    for config in candidates:
        if resolver.resolve_tenant(login_url, config.tenant_id) == tenant_guid:
            return config
    return None
