"""The `Source` for the Office 365 Management Activity API: the Microsoft 365 audit log.

A time range selects blobs by `contentCreated`. A read verifies the subscription, lists the range,
and then downloads each blob that has no receipt, as one page.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec
from xxhash import xxh3_64_digest

from exporter.microsoft.clouds import ApiName
from exporter.microsoft.errors import AccessDeniedError, ServiceError, ThrottledError
from exporter.microsoft.management_errors import (
    RETENTION_MARGIN_SECONDS,
    RETENTION_SECONDS,
    AlreadySubscribedError,
    BlobExpiredError,
    StaleLinkError,
    StartThrottledError,
    SubscriptionDisabledError,
    SubscriptionMissingError,
)
from exporter.settings.parsers import Rate
from exporter.sources.base import (
    EncodedPage,
    Identity,
    Outage,
    Page,
    Query,
    Quota,
    Source,
    SourceSpec,
)
from exporter.sources.content_listing import (
    Blob,
    choose_split_seconds,
    get_next_page_url,
    parse_listing,
    parse_subscription_status,
)
from exporter.sources.identity import ALL_TIME, parse_page
from exporter.time_range import DAY_SECONDS, TimeRange, format_timestamp

if TYPE_CHECKING:  # Commands that only read the catalog must not load requests and MSAL.
    from exporter.microsoft.api_client import ApiClient
    from exporter.microsoft.response import Response

_API_TITLE = "the Office 365 Management APIs"
SUBSCRIPTION_CACHE_SECONDS = 300
MAX_BLOB_ATTEMPTS = 2
"""A read fails once each of its remaining blobs has failed this often."""


@dataclass(frozen=True, kw_only=True)
class ManagementSourceSpec(SourceSpec):
    content_type: str
    permission: str = f"ActivityFeed.Read of {_API_TITLE}"
    quota: Quota = Quota("management", Rate(2000, 60))  # noqa: RUF009  Immutable.
    api_name: ApiName = "management"
    identity: Identity = Identity("Id", ("Operation", "ResultStatus"))  # noqa: RUF009
    retention_days: int = RETENTION_SECONDS // DAY_SECONDS
    retention_margin_seconds: int = RETENTION_MARGIN_SECONDS
    max_slice_seconds: int = DAY_SECONDS
    max_parallel_slices: int = 32
    """Enough to use the quota while a request takes up to a second."""
    max_arrival_delay_seconds: int = 7 * DAY_SECONDS

    def create_source(self, client: ApiClient, page_size: int) -> ManagementSource:
        return ManagementSource(self, client)


MANAGEMENT_SPECS = {
    spec.name: spec
    for spec in (
        ManagementSourceSpec(name="m365_exchange", content_type="Audit.Exchange"),
        ManagementSourceSpec(name="m365_sharepoint", content_type="Audit.SharePoint"),
        ManagementSourceSpec(name="m365_general", content_type="Audit.General"),
        ManagementSourceSpec(name="m365_entra", content_type="Audit.AzureActiveDirectory"),
        ManagementSourceSpec(
            name="m365_dlp",
            content_type="DLP.All",
            permission=f"ActivityFeed.Read and ActivityFeed.ReadDlp of {_API_TITLE}",
        ),
    )
}

type _Step = Literal["verify", "start", "list", "download"]


class _Cursor(msgspec.Struct, omit_defaults=True):
    step: _Step
    outage: Outage | None = None
    """Why this read starts, or has started, the subscription."""
    start_refusal: tuple[str, float] | None = None
    """The arguments of the `StartThrottledError` that refused this read's start."""
    next_page_url: str | None = None
    url_digests: list[bytes] = []
    """Of the listing's pages so far, to detect a loop."""
    blobs: list[Blob] = []
    has_listed_again: bool = False


_decode_cursor = msgspec.json.Decoder(_Cursor).decode


class ManagementSource(Source):
    def __init__(self, spec: ManagementSourceSpec, client: ApiClient) -> None:
        self.spec = spec
        self.verified_until = 0.0
        """The monotonic time until which reads need not list the subscriptions."""
        self._client = client

    @property
    def is_authenticated(self) -> bool:
        return self._client.token_provider.cached_token is not None

    def authenticate_client(self) -> None:
        self._client.token_provider.get_token()

    def fetch_page(self, query: Query, cursor: str | None) -> EncodedPage:
        first_step: _Step = "list" if time.monotonic() < self.verified_until else "verify"
        state = _decode_cursor(cursor) if cursor else _Cursor(first_step)
        return _Read(self, query, state).fetch_page()

    def probe_access(self, query: Query) -> str | None:
        try:
            parse_listing(self.request_listing(query.time_range).decompress_body())
        except SubscriptionMissingError:
            return (
                "it has no subscription yet; a worker starts one, and earlier time is not covered"
            )
        except SubscriptionDisabledError:
            return "its subscription is disabled; a worker restarts it, and records a gap"
        return None

    def request_listing(self, time_range: TimeRange) -> Response:
        start, end = (format_timestamp(second).removesuffix("Z") for second in time_range)
        parameters = f"contentType={self.spec.content_type}&startTime={start}&endTime={end}"
        return self.request_operation(f"content?{parameters}")

    def request_operation(self, operation: str, method: str = "GET") -> Response:
        root_url = f"{self._client.origin}/api/v1.0/{self._client.get_tenant_guid()}/activity/feed"
        return self.request_url(f"{root_url}/subscriptions/{operation}", method)

    def request_url(self, url: str, method: str = "GET") -> Response:
        """Without a `PublisherIdentifier`, a request counts in a quota that all clients share."""
        if not re.search(r"(?i)[?&]PublisherIdentifier=", url):
            separator = "&" if "?" in url else "?"
            url += f"{separator}PublisherIdentifier={self._client.get_tenant_guid()}"
        return self._client.get_response(url, self.spec.permission, method=method)


class _Read:
    """Sends the request that `cursor` is at, and advances `cursor` by its result."""

    def __init__(self, source: ManagementSource, query: Query, cursor: _Cursor) -> None:
        self._source = source
        self._query = query
        self._cursor = cursor

    def fetch_page(self) -> EncodedPage:
        try:
            return self._send_request()
        except ServiceError as error:
            return self._handle_error(error)._replace(status_code=error.status_code)

    def _send_request(self) -> _EncodedResponse:
        source, cursor = self._source, self._cursor
        if cursor.step == "download":
            return _EncodedResponse(source.request_url(cursor.blobs[0].url), self._handle_blob)
        if cursor.step == "verify":
            return _EncodedResponse(source.request_operation("list"), self._handle_subscriptions)
        if cursor.step == "start":
            operation = f"start?contentType={source.spec.content_type}"
            return _EncodedResponse(source.request_operation(operation, "POST"), self._handle_start)
        if cursor.next_page_url:
            response = source.request_url(cursor.next_page_url)
        else:
            response = source.request_listing(self._query.time_range)
        return _EncodedResponse(response, self._handle_listing)

    def _handle_subscriptions(self, response: Response) -> Page:
        source, cursor = self._source, self._cursor
        status = parse_subscription_status(response.decompress_body(), source.spec.content_type)
        if status == "enabled":
            source.verified_until = time.monotonic() + SUBSCRIPTION_CACHE_SECONDS
            cursor.step = "list"
            return self._build_page()
        if cursor.start_refusal:
            raise StartThrottledError(*cursor.start_refusal)
        return self._report_outage("disabled" if status else "missing")

    def _report_outage(self, outage: Outage) -> Page:
        """The start erases the evidence of the outage, so it is a later request."""
        self._source.verified_until = 0
        self._cursor = _Cursor("start", outage)
        return self._build_page(outage=outage)

    def _handle_start(self, _response: Response) -> Page:
        self._cursor.step = "list"
        return self._build_page(outage=self._cursor.outage)

    def _handle_listing(self, response: Response) -> Page:
        cursor, query = self._cursor, self._query
        blobs = parse_listing(response.decompress_body())
        if blobs and query.find_receipts:
            are_stored = query.find_receipts([blob.receipt for blob in blobs])
            blobs = [
                blob for blob, is_stored in zip(blobs, are_stored, strict=True) if not is_stored
            ]
        cursor.blobs = list({blob.id_digest: blob for blob in cursor.blobs + blobs}.values())
        cursor.next_page_url = url = get_next_page_url(response.headers)
        if not url:
            cursor.step, cursor.url_digests = "download", []
        elif (url_digest := xxh3_64_digest(url.encode())) in cursor.url_digests:
            raise ServiceError("the NextPageUri of a listing leads to one of its earlier pages")
        else:
            cursor.url_digests.append(url_digest)
        return self._build_page(
            split_seconds=choose_split_seconds(
                cursor.blobs, query.time_range, has_next_page=bool(url)
            )
        )

    def _handle_blob(self, response: Response) -> Page:
        try:
            body = response.decompress_body()
            page = parse_page(body, ALL_TIME, "CreationTime", self._query.identity, is_array=True)
        except ServiceError as error:
            return self._defer_blob(error)
        page.records.sort(key=itemgetter(1))  # A batch then touches the digests of few seconds.
        receipt = self._cursor.blobs.pop(0).receipt
        return self._build_page(records=page.records, receipt=receipt)

    def _handle_error(self, error: ServiceError) -> Page:
        """Return a page whose cursor avoids `error`, or raise it."""
        cursor = self._cursor
        match error:
            case SubscriptionMissingError() if not cursor.outage:
                return self._report_outage("missing")
            case SubscriptionDisabledError() if not cursor.outage:
                return self._report_outage("disabled")
            case AlreadySubscribedError() if cursor.step == "start":
                cursor.step = "list"
            case StartThrottledError() if cursor.step == "start":
                # The start that preceded it may be a parallel read's, of this subscription.
                cursor.step, cursor.start_refusal = (
                    "verify",
                    (str(error), error.retry_after_seconds),
                )
            case StaleLinkError() if not cursor.has_listed_again:
                self._cursor = _Cursor("list", cursor.outage, has_listed_again=True)
            case AccessDeniedError() | ThrottledError():
                raise error
            case BlobExpiredError() if cursor.step == "download":
                start, stop = self._query.time_range
                second = min(max(cursor.blobs.pop(0).created_at, start), stop - 1)
                return self._build_page(expired_seconds=[second])
            case _ if cursor.step == "download":
                return self._defer_blob(error)
            case _:
                raise error
        return self._build_page()

    def _defer_blob(self, error: ServiceError) -> Page:
        """Move the blob that failed behind the others. Raises `error` if none is worth a try."""
        blobs = self._cursor.blobs
        blobs.append(blobs.pop(0))
        blobs[-1].failure_count += 1
        if all(blob.failure_count >= MAX_BLOB_ATTEMPTS for blob in blobs):
            raise error
        return self._build_page()

    def _build_page(self, **fields: Any) -> Page:
        cursor = self._cursor
        is_complete = cursor.step == "download" and not cursor.blobs
        return Page(
            records=(),
            next_cursor=None if is_complete else msgspec.json.encode(cursor).decode(),
            # A listing shows where to split, so long slices waste nothing.
            target_slice_seconds=self._source.spec.max_slice_seconds,
        )._replace(**fields)


class _EncodedResponse(NamedTuple):
    response: Response
    handle_response: Callable[[Response], Page]

    @property
    def decoded_size(self) -> int:
        return self.response.declared_size

    def decode_page(self) -> Page:
        """Call once: it advances the cursor."""
        return self.handle_response(self.response)._replace(server_time=self.response.server_time)
