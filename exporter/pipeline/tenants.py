"""Gives a tenant one ledger, whether the settings spell it as a domain or as its GUID.

Resolving a domain needs the login service, so a feed is first created under the configured
spelling. Before its first request the spelling is verified. If another spelling of the tenant
already has a ledger, the new spelling becomes an alias and the unused feed is deleted.
"""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from exporter.ledger.models import Lease
from exporter.ledger.tenants import TenantRegistry, get_ledger_tenant
from exporter.microsoft.discovery import resolve_tenant_guid
from exporter.microsoft.errors import AccessDeniedError, UnknownTenantError
from exporter.microsoft.session import HttpSession
from exporter.pipeline.feeds import Feed, build_feed_id


class TenantResolver:
    def __init__(self, registry: TenantRegistry, session: HttpSession, feeds: Sequence[Feed]):
        self._registry = registry
        self._session = session
        self._feeds = feeds
        self._feed_ids = {feed.config.id for feed in feeds}
        self._verified_tenants: set[str] = set()
        self._searched_login_urls: set[str] = set()
        self.tenant_guids: dict[str, str] = {}
        """By configured spelling, once `resolve_guid` has returned."""

    def apply_aliases(self) -> dict[str, Feed]:
        """Return the configured feeds by the id of their ledger."""
        aliases, feeds = self._registry.get_aliases(), {}
        for feed in self._feeds:
            feed_id = build_feed_id(aliases.get(feed.tenant.id, feed.tenant.id), feed.source_spec)
            if feed_id in self._feed_ids or feed_id in feeds:
                feeds[feed.config.id] = feed
            else:
                feeds[feed_id] = dataclasses.replace(feed, config=replace(feed.config, id=feed_id))
        return feeds

    def is_verified(self, lease: Lease) -> bool:
        is_alias = get_ledger_tenant(lease.feed_id) != lease.tenant_id
        return is_alias or lease.tenant_id in self._verified_tenants

    def resolve_guid(self, feed: Feed) -> str:
        tenant = feed.tenant
        guid = resolve_tenant_guid(self._session, tenant.login_url, tenant.id)
        self.tenant_guids[tenant.id] = guid
        return guid

    def verify_spelling(self, feed: Feed) -> bool:
        """Return whether the feed's own ledger may be read. If not, its tenant is now an alias.

        Raises `AccessDeniedError` if the tenant cannot be resolved, or is configured twice.
        """
        tenant, registry = feed.tenant, self._registry
        tenant_guid = self.resolve_guid(feed)
        owner = registry.get_owner(tenant_guid)
        if owner != tenant.id:
            own_ids = [other.config.id for other in self._feeds if other.tenant.id == tenant.id]
            if registry.has_been_read(own_ids):  # Format 1 allowed a ledger per spelling.
                registry.replace_owner(tenant_guid, tenant.id)
            elif not owner:
                self._bind_unconfigured_tenants(tenant.login_url)
            owner = registry.bind_tenant(tenant_guid, tenant.id)
        if owner == tenant.id:
            self._verified_tenants.add(tenant.id)
            return True
        if build_feed_id(owner, feed.source_spec) in self._feed_ids:
            raise AccessDeniedError(
                f"{tenant.id} and {owner} are the same tenant; list its sources in one entry"
            )
        registry.set_alias(tenant.id, owner)
        return False

    def _bind_unconfigured_tenants(self, login_url: str) -> None:
        """Resolve ledgers from format 1, which stored no GUID, that the settings no longer name."""
        if login_url in self._searched_login_urls:
            return
        configured = {feed.tenant.id for feed in self._feeds}
        for tenant_id in sorted(self._registry.list_unbound_tenants() - configured):
            with suppress(UnknownTenantError):
                tenant_guid = resolve_tenant_guid(self._session, login_url, tenant_id)
                self._registry.bind_tenant(tenant_guid, tenant_id)
        self._searched_login_urls.add(login_url)
