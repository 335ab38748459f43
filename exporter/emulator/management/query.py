"""Parses a Management Activity API URL, and rejects the parameters that the API rejects."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from ..catalog import MANAGEMENT_SOURCES
from ..model import Endpoint, Request
from ..responses import build_graph_error
from ..tenants import GUID_PATTERN
from ..timestamps import DAY, SECOND, get_current_time, parse_timestamp
from .blobs import BlobKey
from .errors import build_management_error

_PATH_PATTERN = re.compile(r"/api/v1(?:\.0)?/([^/]+)/activity/feed/(.*)")
_TIME_PATTERN = re.compile(r"(\d{4}-\d\d-\d\d)(?:T(\d\d:\d\d)(:\d\d(?:\.\d{1,7})?)?Z?)?")
_CONTENT_ID_PATTERN = re.compile(r"\d{23}\$\d{23}\$\w+\$(\w+)\$\w+")
_NEXT_PAGE_PATTERN = re.compile(r"(\d+)R(\d+)R(\d+)R(\d+)")
_ENDPOINTS: dict[tuple[str, str], Endpoint] = {
    ("GET", "subscriptions/list"): "subscription_list",
    ("POST", "subscriptions/start"): "subscription_start",
    ("POST", "subscriptions/stop"): "subscription_stop",
    ("GET", "subscriptions/content"): "listing",
}
_SOURCE_NAMES = {str(source.content_type): name for name, source in MANAGEMENT_SOURCES.items()}


@dataclass
class ManagementQuery:
    tenant_name: str
    parameters: dict[str, str]  # names in lower case
    window: range = range(0)
    resume_key: BlobKey = (0, 0, 0)


def parse_query(method: str, request: Request) -> ManagementQuery:
    """Parse `request.target`, and copy the endpoint, source and parameters to `request`."""
    path, _, query_string = request.target.partition("?")
    match = _PATH_PATTERN.fullmatch(path)
    tenant_name, resource = match.groups() if match else ("", "")
    parameters = {name.lower(): value for name, value in parse_qsl(query_string)}
    query = ManagementQuery(tenant_name, parameters)
    request.publisher_id = parameters.get("publisheridentifier")

    if method == "GET" and resource.startswith("audit/"):
        request.endpoint, request.content_id = "blob", resource.removeprefix("audit/")
        match = _CONTENT_ID_PATTERN.fullmatch(request.content_id)
        request.source = _SOURCE_NAMES.get(match[1].replace("_", ".")) if match else None
        if not request.source:
            raise build_management_error("AF20052")
    elif (method, resource) in _ENDPOINTS:
        request.endpoint = _ENDPOINTS[method, resource]
    else:
        raise build_graph_error(404, "NotFound", "No such endpoint.")
    if request.endpoint not in ("blob", "subscription_list"):
        if "contenttype" not in parameters:
            raise build_management_error("AF20001", "Missing parameter: contentType.")
        request.source = _SOURCE_NAMES.get(parameters["contenttype"])
        if not request.source:
            raise build_management_error("AF20020")
    if request.publisher_id and not GUID_PATTERN.fullmatch(request.publisher_id):
        message = "Invalid parameter type: PublisherIdentifier. Expected type: guid"
        raise build_management_error("AF20002", message)
    if request.endpoint == "listing":
        _parse_window(query, request)
        _parse_next_page(query, request)
    return query


def encode_next_page(page_number: int, resume_key: BlobKey) -> str:
    return "R".join(map(str, (page_number, *resume_key)))


def _parse_window(query: ManagementQuery, request: Request) -> None:
    match query.parameters:
        case {"starttime": start_text, "endtime": end_text}:
            start, end = _parse_time("startTime", start_text), _parse_time("endTime", end_text)
        case {"starttime": _} | {"endtime": _}:
            raise build_management_error("AF20030")
        case _:
            end = get_current_time()
            start = end - DAY
    request.start, request.end = start / SECOND, end / SECOND
    query.window = request.filter_range = range(start, end)
    if end < start:
        raise build_management_error("AF20030", "Start time must be before end time.")


def _parse_time(name: str, text: str) -> int:
    try:
        if not (match := _TIME_PATTERN.fullmatch(text)):
            raise ValueError(text)
        return parse_timestamp(f"{match[1]}T{match[2] or '00:00'}{match[3] or ':00'}Z")
    except ValueError:
        message = f"Invalid parameter type: {name}. Expected type: datetime"
        raise build_management_error("AF20002", message) from None


def _parse_next_page(query: ManagementQuery, request: Request) -> None:
    if "nextpage" not in query.parameters:
        return
    if not (match := _NEXT_PAGE_PATTERN.fullmatch(query.parameters["nextpage"])):
        raise build_management_error("AF20031")
    request.page_number, last_time, series_number, index = map(int, match.groups())
    query.resume_key = last_time, series_number, index
