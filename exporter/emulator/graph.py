"""Serves a page of a log for an authorized Graph request."""

import itertools
import time
from functools import partial
from random import Random

import gevent

from .faults import FaultInjector, build_fault_response
from .feed import Feed, Segment
from .model import App, Fault, Options, Request
from .page_encoding import PageFormat, encode_page
from .paging import Paginator, count_segment_records, slice_segments, split_segments
from .query import Query
from .responses import Response
from .retention import apply_retention

_MIN_LATENCY_FRACTION = 0.03  # of `Options.full_page_seconds`


class GraphApi:
    def __init__(self, api_url: str, options: Options, faults: FaultInjector) -> None:
        self._api_url = api_url
        self._options = options
        self._faults = faults
        self._random = Random(0)
        self._nonces = itertools.count(1)

    def serve_page(
        self, app: App, feed: Feed, query: Query, request: Request
    ) -> tuple[Response, Fault | None]:
        """Return the response, and the fault that was selected for `request`."""
        paginator = Paginator(feed, query, self._options, self._random)
        fault = self._faults.select_fault(request, partial(_applies_before_read, paginator))
        if response := build_fault_response(fault, request):
            return response, fault
        if request.fault == "ignored_filter":
            query.ignore_time_filter()
        apply_retention(query, app, self._options)
        segments, next_target = paginator.read_page()
        fault = fault or self._faults.select_fault(
            request, partial(_truncates_page, segments, next_target)
        )

        response, next_link = Response(200), next_target and self._api_url + next_target
        match fault:
            case Fault(kind="partial"):
                response = Response(206, headers={"Warning": '199 - "A provider did not answer"'})
                segments = split_segments(segments)[1::2]
            case Fault(kind="truncated_page"):
                segments, _ = slice_segments(segments, 0, _get_truncated_size(fault, segments))
                next_link = None
            case Fault(kind="link_loop"):
                next_link = self._api_url + request.target
            case Fault(kind="cross_origin_link"):
                next_link = fault.origin + (next_target or request.target)
        feed.mark_page_served(segments)
        request.record_count = count_segment_records(segments)

        page_format = self._choose_page_format(request)
        version, _, resource = query.path[1:].partition("/")
        context = f"{self._api_url}/{version}/$metadata#{resource}"
        response.body = encode_page(segments, context, next_link, page_format)
        if page_format.use_gzip:
            response.headers["Content-Encoding"] = "gzip"
        self._simulate_latency(request, query.source.max_top)
        return response, fault

    def _choose_page_format(self, request: Request) -> PageFormat:
        preferences = request.headers.get("prefer", "")
        return PageFormat(
            use_gzip="gzip" in request.headers.get("accept-encoding", ""),
            pretty_print=self._options.pretty_print,
            include_new_enum_members="include-unknown-enum-members" in preferences,
            is_oversized=request.fault == "oversized",
            nonce=next(self._nonces) if self._options.add_response_nonce else None,
        )

    def _simulate_latency(self, request: Request, max_top: int) -> None:
        fraction = max(_MIN_LATENCY_FRACTION, request.record_count / max_top)
        response_time = request.time + self._options.full_page_seconds * fraction
        gevent.sleep(max(0, response_time - time.time()))


def _applies_before_read(paginator: Paginator, fault: Fault) -> bool:
    """A rejected_link fault without a `record` is bound here to the request's resume record."""
    if fault.kind != "rejected_link":
        return fault.kind != "truncated_page"
    if (resume_record := paginator.find_resume_record()) is None:
        return False
    if fault.record is None:
        fault.record, fault.page_number = resume_record, None
    return fault.record == resume_record


def _truncates_page(segments: list[Segment], next_target: str | None, fault: Fault) -> bool:
    """Return whether `fault` is a truncated_page fault that would omit at least one record."""
    return fault.kind == "truncated_page" and (
        bool(next_target) or _get_truncated_size(fault, segments) < count_segment_records(segments)
    )


def _get_truncated_size(fault: Fault, segments: list[Segment]) -> int:
    if fault.page_size is not None:
        return fault.page_size
    return max(1, count_segment_records(segments) // 2)
