"""Parses a Graph URL, and rejects the queries that Graph rejects."""

import json
import math
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from .catalog import SOURCES, Source
from .model import Request
from .responses import build_bad_request_error
from .skip_token import SkipToken, SortKey, decode_skip_token
from .timestamps import DAY, NEVER, SECOND, get_current_time, parse_timestamp

_EVENT_TYPE = re.compile(r"signInEventTypes/any\((\w+): ?\1 eq '(\w+)'\)")
_COMPARISON = re.compile(r"([\w/]+) (\w+) ('(?:[^']|'')*'|\S+)")
_AND = re.compile(r" and (?=(?:[^']*'[^']*')*[^']*$)")  # outside quotes
_MAX_PAGE_SIZE = re.compile(r"odata\.maxpagesize=(\d+)")
_INVALID_FILTER = "Invalid filter clause"
_UNFILTERED = "unfiltered"  # a nextLink parameter that carries the ignored_filter fault


@dataclass
class Query:
    source: Source
    path: str
    parameters: dict[str, str]
    top: int = 0
    skip: int = 0
    skip_token: SkipToken | None = None
    min_time: int = 0  # both bounds are inclusive
    max_time: int = NEVER
    equality_filters: list[tuple[str, object]] = field(default_factory=list)

    @property
    def resume_key(self) -> SortKey | None:
        return self.skip_token.resume_key if self.skip_token else None

    def matches_record(self, record: bytes) -> bool:
        """Evaluate `equality_filters` on `record`."""
        for path, expected in self.equality_filters:
            try:
                value = json.loads(record)
                for name in path.split("/"):
                    value = value[name]
            except ValueError, LookupError, TypeError:
                return False
            if value != expected:
                return False
        return True

    def ignore_time_filter(self) -> None:
        """Remove the time bounds from this query and from its nextLink."""
        self.min_time, self.max_time = 0, NEVER
        self.parameters[_UNFILTERED] = "true"


def parse_query(request: Request) -> Query:
    """Parse `request.target`, and copy the source, bounds and paging values to `request`."""
    path, _, query_string = request.target.partition("?")
    version, _, resource = path[1:].partition("/")
    sources = [source for source in SOURCES.values() if source.path == resource]
    if not sources or (sources[0].is_beta_only and version != "beta"):
        raise build_bad_request_error(f"Resource not found for the segment '{resource}'.")
    query = Query(sources[0], path, dict(parse_qsl(query_string, keep_blank_values=True)))
    request.source = query.source.name

    filter_text = query.parameters.get("$filter")
    for clause in [] if filter_text is None else _AND.split(filter_text):
        if version == "beta" and (match := _EVENT_TYPE.fullmatch(clause)):
            if not (matches := [source for source in sources if source.event_type == match[2]]):
                raise build_bad_request_error(_INVALID_FILTER)
            query.source, request.source = matches[0], matches[0].name
        else:
            try:
                _parse_comparison(query, request, clause)
            except ValueError:
                raise build_bad_request_error(_INVALID_FILTER) from None
    request.filter_range = range(query.min_time, query.max_time + 1)
    _validate_parameter_names(query)
    _parse_paging(query, request)
    _validate_time_range(query)
    if _UNFILTERED in query.parameters:
        query.ignore_time_filter()
    return query


def _parse_comparison(query: Query, request: Request, clause: str) -> None:
    if not (match := _COMPARISON.fullmatch(clause)):
        raise ValueError(clause)
    name, operator, literal = match.groups()
    if name != query.source.time_field:
        if operator != "eq":
            raise ValueError(clause)
        value = literal[1:-1].replace("''", "'") if literal[0] == "'" else json.loads(literal)
        query.equality_filters.append((name, value))
        return
    if operator not in query.source.operators:
        raise ValueError(clause)
    bound = parse_timestamp(literal)
    if operator in ("eq", "ge", "gt"):
        query.min_time = max(query.min_time, bound + (operator == "gt"))
        request.start = bound / SECOND
    if operator in ("eq", "le", "lt"):
        query.max_time = min(query.max_time, bound - (operator == "lt"))
        request.end = bound / SECOND


def _validate_parameter_names(query: Query) -> None:
    allowed_names = {"$filter", "$top", _UNFILTERED}
    allowed_names.add("$skip" if query.source.has_mutable_timestamp else "$skiptoken")
    if query.source.ignores_orderby:
        allowed_names.add("$orderby")
    for name in query.parameters.keys() - allowed_names:
        raise build_bad_request_error(f"Query option '{name}' is not allowed.")


def _parse_paging(query: Query, request: Request) -> None:
    source, parameters = query.source, query.parameters
    page_size = source.default_page_size or source.max_top
    preference = _MAX_PAGE_SIZE.search(request.headers.get("prefer", ""))
    if preference and source.default_page_size:
        page_size = int(preference[1])
    top, skip = parameters.get("$top", str(page_size)), parameters.get("$skip", "0")
    if not (top.isdecimal() and skip.isdecimal() and int(top)):
        raise build_bad_request_error("Invalid value for $top or $skip.")
    request.top, request.skip = int(top), int(skip)
    if request.top > source.max_top and not source.clamps_top:
        message = f"The limit of '{source.max_top}' for Top query has been exceeded."
        raise build_bad_request_error(message)
    query.top, query.skip = max(source.min_top, min(request.top, source.max_top)), request.skip
    if "$skiptoken" in parameters:
        query.skip_token = decode_skip_token(parameters["$skiptoken"])
        request.page_number = query.skip_token.page_number
    else:
        request.page_number = math.ceil(query.skip / query.top) + 1


def _validate_time_range(query: Query) -> None:
    max_days, retention_days = query.source.max_range_days, query.source.retention_days
    if not max_days:
        return
    now = get_current_time()
    if query.max_time > now or query.max_time - query.min_time > max_days * DAY:
        message = f"Give a start and an end in the past, at most {max_days} days apart."
        raise build_bad_request_error(message)
    if query.min_time < now - retention_days * DAY:
        raise build_bad_request_error(f"The start must be within {retention_days} days.")
