"""Authorizes and serves the requests to the Management Activity API."""

import itertools
import json
import time
from urllib.parse import urlencode

import gevent

from ..catalog import MANAGEMENT_SOURCES
from ..faults import FaultInjector, build_fault_response
from ..login import Grant, LoginService
from ..model import App, Fault, Options, Request
from ..quota import Quota
from ..responses import HttpError, Response
from ..tenants import GUID_PATTERN, TenantRegistry
from ..timestamps import DAY, convert_seconds, get_current_time
from .blobs import Blob
from .errors import build_auditing_disabled_error, build_management_error
from .feed import BlobFeed, format_content_time
from .query import ManagementQuery, encode_next_page, parse_query
from .subscriptions import AppSubscriptions, Subscription

_ADVERTISED_LIFETIME = 20 * DAY  # of `contentExpiration`; a blob expires earlier


class ManagementApi:
    def __init__(
        self,
        url: str,
        options: Options,
        tenants: TenantRegistry,
        login: LoginService,
        faults: FaultInjector,
    ) -> None:
        self.feeds: dict[tuple[str, str], BlobFeed] = {}
        self._url = url
        self._options = options
        self._tenants = tenants
        self._login = login
        self._faults = faults
        self._quota = Quota()
        self._subscriptions: dict[tuple[str, str], AppSubscriptions] = {}
        self._link_numbers = itertools.count()

    def get_feed(self, tenant: str, source: str) -> BlobFeed:
        if source not in MANAGEMENT_SOURCES:
            raise ValueError(f"{source!r} is not a source of the Management Activity API")
        key = self._tenants.get_tenant(tenant).name, source
        if key not in self.feeds:
            self.feeds[key] = BlobFeed(*key)
        return self.feeds[key]

    def get_subscriptions(self, app: App) -> AppSubscriptions:
        key = app.tenant, app.client_id
        if key not in self._subscriptions:
            self._subscriptions[key] = AppSubscriptions(self._options)
        return self._subscriptions[key]

    def handle_request(self, method: str, request: Request) -> tuple[Response, Fault | None]:
        """Return the response, and the fault that was selected for `request`."""
        fault = None
        try:
            try:
                query = parse_query(method, request)
            finally:  # A 401 takes precedence, but the log needs the query in both cases.
                grant = self._login.authenticate_request(request, self._url)
            self._authorize_request(grant, query, request)
            blob = self._find_blob(grant.app, request)
            fault = self._faults.select_fault(request)
            response = build_fault_response(fault, request) or self._serve_request(
                grant.app, query, request, blob, fault
            )
        except HttpError as error:
            response = error.response
        gevent.sleep(max(0, request.time + self._options.management_latency_seconds - time.time()))
        return response, fault

    def _authorize_request(self, grant: Grant, query: ManagementQuery, request: Request) -> None:
        if not GUID_PATTERN.fullmatch(query.tenant_name):
            raise build_management_error("AF20013")
        if not (tenant := self._tenants.find_tenant(query.tenant_name)):
            raise build_management_error("AF20011")
        if tenant.name != grant.app.tenant:
            raise build_management_error("AF20010")
        group = "management" if request.publisher_id else "management_shared"
        if self._options.enforce_quota and self._quota.count_request(
            group, grant.app, self._options
        ):
            raise build_management_error("AF429")
        roles = MANAGEMENT_SOURCES[request.source].roles if request.source else grant.roles
        if not roles or not grant.roles.issuperset(roles):
            raise build_management_error("AF10001")
        if not grant.app.is_auditing_enabled:
            raise build_auditing_disabled_error(tenant.guid)

    def _find_blob(self, app: App, request: Request) -> Blob | None:
        """Return the requested blob, and copy its arrival times to `request` for the faults."""
        if not (request.source and request.content_id):
            return None
        if blob := self.get_feed(app.tenant, request.source).listed_blobs.get(request.content_id):
            request.filter_range = _get_arrival_range(blob)
        return blob

    def _serve_request(
        self,
        app: App,
        query: ManagementQuery,
        request: Request,
        blob: Blob | None,
        fault: Fault | None,
    ) -> Response:
        subscriptions = self.get_subscriptions(app)
        if not request.source:
            return _build_response(
                [
                    self._describe_subscription(source, subscription)
                    for source, subscription in subscriptions.by_source.items()
                    if subscription.state != "missing"
                ]
            )
        subscription = subscriptions.by_source[request.source]
        if request.endpoint == "subscription_start":
            subscriptions.start_subscription(request.source)
            return _build_response(self._describe_subscription(request.source, subscription))
        subscription.require_enabled()
        if request.endpoint == "subscription_stop":
            subscriptions.set_state(request.source, "disabled")
            return Response(200)
        feed = self.get_feed(app.tenant, request.source)
        if request.endpoint == "listing":
            return self._serve_listing(feed, subscription, query, request, fault)
        return self._serve_blob(feed, blob, request)

    def _describe_subscription(self, source: str, subscription: Subscription) -> dict[str, object]:
        is_enabled = subscription.state == "enabled"
        status = self._options.enabled_subscription_status if is_enabled else "disabled"
        content_type = MANAGEMENT_SOURCES[source].content_type
        return {"contentType": content_type, "webhook": None} | (
            {"status": status} if status else {}
        )

    def _serve_listing(
        self,
        feed: BlobFeed,
        subscription: Subscription,
        query: ManagementQuery,
        request: Request,
        fault: Fault | None,
    ) -> Response:
        options, window = self._options, query.window
        if window.start < self._get_retention_start(feed):
            raise build_management_error("AF20055")
        if time.time() < subscription.first_content_time:
            return _build_response([])
        remaining_blobs = feed.find_blobs(
            window[-DAY:],  # A wider window gets a partial result and no error.
            subscription.unlisted_ranges,
            query.resume_key,
            cut=options.window_dependent_blobs,
        )
        blobs = list(itertools.islice(remaining_blobs, options.listing_page_size))
        request.record_count = len(blobs)
        response = _build_response(
            [self._describe_blob(feed, blob, query, fault) for blob in reversed(blobs)]
        )

        next_target = None
        if next(remaining_blobs, None):
            next_target = _build_next_target(query, request.page_number + 1, blobs[-1])
        next_link = next_target and self._url + next_target
        match fault:
            case Fault(kind="link_loop"):
                next_link = self._url + request.target
            case Fault(kind="cross_origin_link"):
                next_link = fault.origin + (next_target or request.target)
        if next_link:
            names = options.next_page_headers
            response.headers[names[next(self._link_numbers) % len(names)]] = next_link
        return response

    def _describe_blob(
        self, feed: BlobFeed, blob: Blob, query: ManagementQuery, fault: Fault | None
    ) -> dict[str, object]:
        content_id, origin = feed.register_blob(blob), self._url
        if fault and fault.kind == "cross_origin_blob":
            covered_time = fault.covered_time
            if covered_time is None or convert_seconds(covered_time) in _get_arrival_range(blob):
                origin = fault.origin
        return {
            "contentUri": f"{origin}/api/v1.0/{query.tenant_name}/activity/feed/audit/{content_id}",
            "contentId": content_id,
            "contentType": feed.source.content_type,
            "contentCreated": format_content_time(blob.last_time),
            "contentExpiration": format_content_time(blob.last_time + _ADVERTISED_LIFETIME),
        }

    def _serve_blob(self, feed: BlobFeed, blob: Blob | None, request: Request) -> Response:
        if not blob:
            raise build_management_error("AF20050")
        if blob.last_time < self._get_retention_start(feed):
            raise build_management_error("AF20051")
        accepts_gzip = "gzip" in request.headers.get("accept-encoding", "")
        use_gzip = accepts_gzip and self._options.compress_blobs
        body, request.record_count = blob.series.encode_blob(blob.indices, use_gzip=use_gzip)
        return Response(200, body, {"Content-Encoding": "gzip"} if use_gzip else {})

    def _get_retention_start(self, feed: BlobFeed) -> int:
        return get_current_time() - round(self._options.get_retention_days(feed.source) * DAY)


def _build_response(body: object) -> Response:
    return Response(200, json.dumps(body).encode())


def _get_arrival_range(blob: Blob) -> range:
    return range(blob.first_time, blob.last_time + 1)


def _build_next_target(query: ManagementQuery, page_number: int, last_blob: Blob) -> str:
    """The link has another API version in its path, and lacks PublisherIdentifier."""
    parameters: dict[str, str] = {
        name: query.parameters[name]
        for name in ("contenttype", "starttime", "endtime")
        if name in query.parameters
    }
    parameters["nextpage"] = encode_next_page(page_number, last_blob.get_sort_key())
    path = f"/api/v1/{query.tenant_name}/activity/feed/subscriptions/content"
    return f"{path}?{urlencode(parameters, safe=':')}"
