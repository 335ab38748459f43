"""The `Source` for a Graph list that is filtered by time: builds requests and decodes responses."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, urlencode

from exporter.microsoft.errors import BadRequestError, PageTooLargeError, RetentionError
from exporter.sources.base import EncodedPage, Page, Query, Source, SourceSpec
from exporter.sources.bounds import format_ticks
from exporter.sources.identity import parse_page
from exporter.sources.paging import Paginator, PagingOptions, Request

if TYPE_CHECKING:  # Commands that only read the catalog must not load requests and MSAL.
    from exporter.microsoft.api_client import ApiClient
    from exporter.microsoft.response import Response


@dataclass(frozen=True, kw_only=True)
class ODataSourceSpec(SourceSpec):
    path: str
    time_field: str
    api_version: str = "v1.0"
    filter: str = ""
    """An OData condition that is added to the time filter."""
    operators: tuple[str, ...] = ("ge", "le")
    uses_page_size_header: bool = False
    """The page size is sent as `Prefer: odata.maxpagesize`, and `$top` is omitted."""
    has_mutable_timestamp: bool = False
    """An update gives a record a new timestamp, which shifts the later pages of a running read."""
    permission: str = "the permission that Microsoft documents for this path"

    def create_source(self, client: ApiClient, page_size: int) -> ODataSource:
        return ODataSource(self, client, page_size)


class ODataSource(Source):
    def __init__(self, spec: ODataSourceSpec, client: ApiClient, page_size: int) -> None:
        self._spec = spec
        self._client = client
        self._options = PagingOptions(
            page_size,
            max_page_size=spec.page_size,
            has_mutable_timestamp=spec.has_mutable_timestamp,
            excludes_low_bound=spec.operators[0] == "gt",
            excludes_high_bound=spec.operators[1] == "lt",
        )

    @property
    def is_authenticated(self) -> bool:
        return self._client.token_provider.cached_token is not None

    def authenticate_client(self) -> None:
        self._client.token_provider.get_token()

    def fetch_page(self, query: Query, cursor: str | None) -> EncodedPage:
        paginator = Paginator(query, self._options, cursor)
        request = paginator.get_request()
        url = request.next_link or self._build_url(request)
        headers = self._build_headers(request)
        try:
            response = self._client.get_response(url, self._spec.permission, headers=headers)
        except (BadRequestError, RetentionError) as error:
            return paginator.handle_rejection(error)
        except PageTooLargeError as error:
            return paginator.handle_oversized_page(error)
        return _EncodedODataPage(self._spec, query, paginator, response)

    def _build_headers(self, request: Request) -> dict[str, str]:
        """A `nextLink` does not carry a preference, so each request repeats it."""
        preferences = ["include-unknown-enum-members"]
        if self._spec.uses_page_size_header:
            preferences.append(f"odata.maxpagesize={request.page_size}")
        return {"Prefer": ", ".join(preferences)}

    def _build_url(self, request: Request) -> str:
        spec, options = self._spec, self._options
        low = format_ticks(request.bounds.low - options.excludes_low_bound)
        high = format_ticks(request.bounds.high + options.excludes_high_bound)
        conditions = [
            f"{spec.time_field} {spec.operators[0]} {low}",
            f"{spec.time_field} {spec.operators[1]} {high}",
            spec.filter,
        ]
        parameters: dict[str, object] = {"$filter": " and ".join(filter(None, conditions))}
        if not spec.uses_page_size_header:
            parameters["$top"] = request.page_size
        if request.offset:
            parameters["$skip"] = request.offset
        query_string = urlencode(parameters, safe="$", quote_via=quote)
        path = f"{spec.api_version}/{spec.path.strip('/')}"
        return f"{self._client.tenant.api_url}/{path}?{query_string}"


class _EncodedODataPage(NamedTuple):
    spec: ODataSourceSpec
    query: Query
    paginator: Paginator
    response: Response

    @property
    def decoded_size(self) -> int:
        return self.response.declared_size

    def decode_page(self) -> Page:
        """Call once: it advances `paginator`."""
        spec, query, paginator, response = self
        try:
            body = response.decompress_body()
        except PageTooLargeError as error:
            page = paginator.handle_oversized_page(error)
        else:
            # Slices on both sides of an upgrade can return one record that has no timestamp.
            fallback_identity = spec.format_1_identity if query.identity == spec.identity else None
            page = paginator.handle_page(
                parse_page(
                    body, query.time_range, spec.time_field, query.identity, fallback_identity
                )
            )
        return page._replace(server_time=response.server_time)
