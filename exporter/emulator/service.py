"""The emulator's state. Routes each HTTP request, and executes the handle's commands."""

import re
import select
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import replace
from random import Random
from typing import Any
from urllib.parse import parse_qsl

from . import expected_records
from .audit import RecordVersion, compare_records
from .authorization import authorize_request
from .catalog import MANAGEMENT_SOURCES, SOURCES
from .faults import FaultInjector, build_fault_response
from .feed import Feed
from .graph import GraphApi
from .login import LoginService
from .management.api import ManagementApi
from .management.feed import BlobFeed
from .model import (
    LOGIN_ENDPOINTS,
    TENANT_DOMAIN,
    App,
    Audit,
    BlobContent,
    Endpoint,
    Fault,
    FeedRange,
    Options,
    Record,
    RecordUpdate,
    Request,
    SubscriptionState,
    Traffic,
)
from .page_encoding import precompress_series
from .query import parse_query
from .quota import Quota
from .responses import HttpError, Response, build_graph_error, build_throttling_error
from .series import GeneratedSeries
from .tenants import TenantRegistry
from .timestamps import convert_seconds

_TARGET_PATTERN = re.compile(r"/([^/?]+)/([^?]*)\??(.*)")
# POLLRDHUP exists only on Linux. Elsewhere, a socket that the peer closed is readable.
_PEER_CLOSED_EVENT = getattr(select, "POLLRDHUP", select.POLLIN)


class Service:
    def __init__(self, api_url: str, management_url: str, *, log_requests: bool) -> None:
        self.options = Options()
        self.connection_descriptors: dict[int, int] = {}  # file descriptors by connection id
        self._api_url = api_url
        self._tenants = TenantRegistry()
        self._faults = FaultInjector()
        self._login = LoginService(api_url, management_url, self.options, self._tenants)
        self._graph = GraphApi(api_url, self.options, self._faults)
        self._management = ManagementApi(
            management_url, self.options, self._tenants, self._login, self._faults
        )
        self._quota = Quota()
        self._random = Random(0)
        self._feeds: dict[tuple[str, str], Feed] = {}
        self._request_log: deque[Request] = deque(maxlen=None if log_requests else 0)
        self.add_tenant(App(domain=TENANT_DOMAIN))

    def handle_request(
        self, method: str, request: Request, body: bytes, *, is_management: bool
    ) -> tuple[Response, Fault | None]:
        """Return the response, and the fault that the server may still apply to its transport."""
        self._request_log.append(request)
        if is_management:
            return self._management.handle_request(method, request)
        try:
            if method == "GET" and request.target.startswith(("/v1.0/", "/beta/")):
                return self._handle_graph_request(request)
            return self._handle_login_request(method, request, body)
        except HttpError as error:
            return error.response, None

    def remove_fault(self, fault: Fault) -> None:
        """Undo `inject_fault` of an equal fault."""
        self._faults.remove_fault(replace(fault, tenant=self._normalize_tenant(fault.tenant)))

    def _handle_graph_request(self, request: Request) -> tuple[Response, Fault | None]:
        try:
            query = parse_query(request)
        finally:  # A 401 takes precedence over a 400, but the log needs the query in both cases.
            grant = self._login.authenticate_request(request, self._api_url)
        if self.options.enforce_quota:
            group = query.source.quota_group
            if retry_after := self._quota.count_request(group, grant.app, self.options):
                raise build_throttling_error(None if group == "protection" else retry_after)
        authorize_request(grant, query.source, self.options, self._random)
        feed = self._get_feed(grant.app.tenant, query.source.name)
        return self._graph.serve_page(grant.app, feed, query, request)

    def _handle_login_request(
        self, method: str, request: Request, body: bytes
    ) -> tuple[Response, Fault | None]:
        match = _TARGET_PATTERN.fullmatch(request.target)
        tenant_name, path, parameters = match.groups() if match else ("", "", "")
        match method, path:
            case "GET", "v2.0/.well-known/openid-configuration":
                request.endpoint, handler = "discovery", self._login.serve_discovery
            case "POST", "oauth2/v2.0/token":
                request.endpoint, handler = "token", self._login.serve_token
                parameters = body.decode(errors="replace")
            case "GET", "identity":
                request.endpoint, handler = "token", self._login.serve_managed_identity
            case _:
                raise build_graph_error(404, "NotFound", "No such endpoint.")
        request.tenant = self._normalize_tenant(tenant_name)
        fault = self._faults.select_fault(request)
        try:
            response = build_fault_response(fault, request) or handler(
                request, tenant_name, dict(parse_qsl(parameters))
            )
        except HttpError as error:
            response = error.response
        return response, fault

    def _normalize_tenant(self, name: str | None) -> str | None:
        """Return the registered spelling of a tenant, or `name` if there is none."""
        tenant = self._tenants.find_tenant(name) if name else None
        return tenant.name if tenant else name

    def _get_feed(self, tenant: str, source: str) -> Feed:
        if source not in SOURCES:
            raise ValueError(f"unknown source {source!r}")
        key = self._tenants.get_tenant(tenant).name, source
        if key not in self._feeds:
            self._feeds[key] = Feed(*key)
        return self._feeds[key]

    def _get_any_feed(self, tenant: str, source: str) -> Feed | BlobFeed:
        if source in MANAGEMENT_SOURCES:
            return self._management.get_feed(tenant, source)
        return self._get_feed(tenant, source)

    def _iterate_versions(self, feed_range: FeedRange) -> Iterable[RecordVersion]:
        feed = self._get_any_feed(feed_range.tenant, feed_range.source)
        if isinstance(feed, BlobFeed):
            return feed.iterate_versions(feed_range)
        return expected_records.iterate_versions(feed, feed_range)

    # The remaining methods are the commands that `Emulator` sends and documents.

    def set_options(self, changes: dict[str, Any]) -> None:
        vars(self.options).update(vars(replace(self.options, **changes)))

    def add_tenant(self, app: App) -> None:
        self._tenants.add_app(app)

    def get_app(self, tenant_name: str, client_id: str | None = None) -> App:
        tenant = self._tenants.get_tenant(tenant_name)
        return tenant.apps[client_id] if client_id else tenant.default_app

    def get_tenant_guid(self, tenant: str) -> str:
        return self._tenants.get_tenant(tenant).guid

    def update_tenant(self, tenant: str, changes: dict[str, Any]) -> None:
        app = self.get_app(tenant, changes.get("client_id"))
        vars(app).update(changes)
        self._tenants.add_domain(app)

    def get_tokens(self) -> list[str]:
        return list(self._login.grants)

    def revoke_tokens(self, tenant: str | None) -> None:
        self._login.revoke_tokens(self._normalize_tenant(tenant))

    def add_traffic(self, traffic: Traffic) -> None:
        feed = self._get_any_feed(traffic.tenant, traffic.source)
        if isinstance(feed, BlobFeed):
            feed.add_traffic(traffic)
            return
        series = feed.add_traffic(traffic)
        if traffic.precompressed:
            precompress_series(series, newest_first=self.options.order == "newest")

    def end_traffic(self, end: float) -> None:
        for feed in self._feeds.values():
            for series in feed.series:
                if isinstance(series, GeneratedSeries):
                    series.set_end(convert_seconds(end))
        for blob_feed in self._management.feeds.values():
            blob_feed.end_traffic(convert_seconds(end))

    def add_blob(self, content: BlobContent) -> list[bytes]:
        return self._management.get_feed(content.tenant, content.source).add_blob(content)

    def set_subscription(
        self, tenant: str, source: str, state: SubscriptionState, since: float | None
    ) -> None:
        self._management.get_subscriptions(self.get_app(tenant)).set_state(source, state, since)

    def get_subscriptions(self, tenant: str) -> dict[str, SubscriptionState]:
        subscriptions = self._management.get_subscriptions(self.get_app(tenant)).by_source
        return {source: subscription.state for source, subscription in subscriptions.items()}

    def add_record(self, record: Record) -> bytes:
        return self._get_any_feed(record.tenant, record.source).add_record(record)

    def update_record(self, update: RecordUpdate, after_requests: int) -> None:
        for feed in self._feeds.values():
            if update.record in feed.stored_records:
                return feed.schedule_update(update, after_requests)
        raise ValueError("`record` must be a return value of add_record")

    def hide_records(self, feed_range: FeedRange) -> None:
        self._get_any_feed(feed_range.tenant, feed_range.source).hide_records(feed_range)

    def reveal_records(self, tenant: str, source: str) -> None:
        self._get_any_feed(tenant, source).reveal_records()

    def inject_fault(self, fault: Fault) -> None:
        self._faults.add_fault(replace(fault, tenant=self._normalize_tenant(fault.tenant)))

    def replace_faults(self, fault: Fault) -> None:
        self.clear_faults()
        self.inject_fault(fault)

    def clear_faults(self) -> None:
        self._faults.clear_faults()

    def get_requests(
        self, login: bool, tenant: str | None, source: str | None, endpoint: Endpoint | None
    ) -> list[Request]:
        tenant = self._normalize_tenant(tenant)
        return [
            request
            for request in self._request_log
            if (request.endpoint in LOGIN_ENDPOINTS) == login
            and endpoint in (None, request.endpoint)
            and tenant in (None, request.tenant)
            and source in (None, request.source)
        ]

    def clear_requests(self) -> None:
        self._request_log.clear()

    def get_open_connection_ids(self) -> set[int]:
        # The handler of a delayed response does not notice a close, so poll the sockets.
        poller = select.poll()
        for descriptor in self.connection_descriptors.values():
            poller.register(descriptor, _PEER_CLOSED_EVENT)
        closed_descriptors = {descriptor for descriptor, _ in poller.poll(0)}
        return {
            connection_id
            for connection_id, descriptor in self.connection_descriptors.items()
            if descriptor not in closed_descriptors
        }

    def count_records(self, feed_range: FeedRange) -> int:
        feed = self._get_any_feed(feed_range.tenant, feed_range.source)
        if isinstance(feed, BlobFeed):
            return feed.count_records(feed_range)
        return expected_records.count_records(feed, feed_range)

    def get_records(self, feed_range: FeedRange) -> list[bytes]:
        versions = self._iterate_versions(feed_range)
        return [version.body for version in versions if not version.is_superseded]

    def audit_records(self, feed_range: FeedRange, delivered: Counter[bytes]) -> Audit:
        return compare_records(self._iterate_versions(feed_range), delivered)
