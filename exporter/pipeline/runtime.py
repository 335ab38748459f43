"""The objects that the tasks of one process share. Nothing connects before its first use."""

import secrets
from functools import cached_property

import msgspec
from gevent import monkey
from xxhash import xxh3_64_hexdigest

from exporter.ledger.client import LedgerClient
from exporter.ledger.keys import KeySpace
from exporter.ledger.models import Lease, QueueConfig
from exporter.ledger.page_store import PageStore
from exporter.ledger.rate_limiter import RateLimiter
from exporter.ledger.registry import FeedRegistry
from exporter.ledger.scripts import ScriptRunner
from exporter.ledger.tenants import TenantRegistry
from exporter.microsoft.api_client import ApiClient
from exporter.microsoft.clouds import ApiName
from exporter.microsoft.session import HttpSession
from exporter.microsoft.tenant import Tenant
from exporter.pipeline.decode_limiter import DecodeLimiter
from exporter.pipeline.feeds import Feed, build_feeds, build_queue_config, build_source_suffix
from exporter.pipeline.overrides import override_queue
from exporter.pipeline.push_strategies import PushOptions
from exporter.pipeline.tenants import TenantResolver
from exporter.queues import create_queue
from exporter.queues.base import RecordQueue
from exporter.redis.connection import create_pooled_client
from exporter.settings import Settings
from exporter.sources.base import Source


class Runtime:
    def __init__(
        self,
        settings: Settings,
        worker_id: str | None = None,
        *,
        is_follower: bool = False,
        allow_oom: bool = False,
    ) -> None:
        """`worker_id` is shared by a worker's processes.

        A follower is a map or store worker without credentials. It serves the ledger's feeds.
        """
        self.settings = settings
        self.worker_id = worker_id or secrets.token_hex(6)
        self.is_follower = is_follower
        self.uses_gevent = monkey.is_module_patched("socket")
        self.push_options = PushOptions(
            settings.push_strategy, settings.push_mode, settings.greenlets_count
        )
        self.redis = create_pooled_client(settings, use_gevent=self.uses_gevent)
        self.scripts = ScriptRunner(self.redis, KeySpace(settings.key_prefix), allow_oom=allow_oom)
        self.page_store = PageStore(self.scripts)
        self.rate_limiter = RateLimiter(self.scripts)
        self.decode_limiter = DecodeLimiter()
        self._session = HttpSession(settings.http_timeout, settings.ca_bundle)
        self._clients: dict[tuple[Tenant, ApiName], ApiClient] = {}
        self._sources: dict[str, Source] = {}

    def create_successor(self, settings: Settings, *, is_follower: bool) -> Runtime:
        """Return a runtime for reloaded settings, with this one's connections and tokens.

        Tasks that are running keep this one.
        """
        successor = Runtime(settings, self.worker_id, is_follower=is_follower)
        successor.redis, successor.scripts = self.redis, self.scripts
        successor.page_store, successor.rate_limiter = self.page_store, self.rate_limiter
        successor.decode_limiter = self.decode_limiter
        old = self.settings
        if (settings.http_timeout, settings.ca_bundle) == (old.http_timeout, old.ca_bundle):
            tenants, clients = {feed.tenant for feed in successor.feeds}, self._clients.copy()
            successor._session = self._session
            successor._clients = {key: each for key, each in clients.items() if key[0] in tenants}
        return successor

    @cached_property
    def feeds(self) -> list[Feed]:
        """Raises `SettingsError` if the settings describe no tenant. A direct push needs none."""
        return [] if self.is_follower else build_feeds(self.settings)

    @cached_property
    def config_id(self) -> str:
        return xxh3_64_hexdigest(msgspec.json.encode([feed.config for feed in self.feeds]))

    @cached_property
    def ledger(self) -> LedgerClient:
        return LedgerClient(self.scripts, self.worker_id, self.config_id)

    @cached_property
    def registry(self) -> FeedRegistry:
        return FeedRegistry(self.scripts, self.config_id)

    @cached_property
    def tenant_resolver(self) -> TenantResolver:
        return TenantResolver(TenantRegistry(self.scripts), self._session, self.feeds)

    @cached_property
    def _feeds_by_source(self) -> dict[tuple[str, str], Feed]:
        return {(feed.tenant.id, feed.source_spec.name): feed for feed in self.feeds}

    def find_feed(self, lease: Lease) -> Feed | None:
        """Return None if this worker's settings lack the lease's source, or define it otherwise."""
        feed = self._feeds_by_source.get((lease.tenant_id, lease.source_name))
        return feed if feed and lease.source_digest in {"", feed.config.source_digest} else None

    def get_source(self, feed: Feed) -> Source:
        client_key = tenant, api_name = feed.tenant, feed.source_spec.api_name
        if client_key not in self._clients:
            self._clients[client_key] = ApiClient(tenant, self._session, api_name)
        if feed.config.id not in self._sources:
            self._sources[feed.config.id] = feed.source_spec.create_source(
                self._clients[client_key], feed.config.page_size
            )
        return self._sources[feed.config.id]

    def get_queue(self, lease: Lease | None) -> RecordQueue:
        """Return the lease's record queue or, for a direct call, the first feed's."""
        if lease is None:
            config = self._first_queue_config
        else:
            config = override_queue(lease.queue, self.settings) if self.is_follower else lease.queue
        return create_queue(config, self.page_store)

    @cached_property
    def _first_queue_config(self) -> QueueConfig:
        settings = self.settings
        if settings.tenants and self.feeds:
            return self.feeds[0].config.queue
        suffix = build_source_suffix(settings.sources[0]["name"])
        return build_queue_config(settings, settings.queue_key + suffix)

    def close_idle_connections(self) -> None:
        self.redis.connection_pool.disconnect(inuse_connections=False)
        self._session.close()
