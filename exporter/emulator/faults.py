"""Selects the injected fault for a request, and builds the responses that replace a real one.

The other faults alter a real response: its content in `graph.py` or `management/api.py`, or its
transport in `server.py`.
"""

import math
import time
from collections.abc import Callable
from email.utils import formatdate
from random import Random
from typing import get_args

from .management.errors import ERRORS, build_management_error
from .model import LOGIN_ENDPOINTS, Endpoint, Fault, FaultKind, Request
from .responses import (
    Response,
    build_bad_request_error,
    build_graph_error,
    build_json_response,
)
from .retention import build_retention_error
from .skip_token import build_expired_token_error
from .timestamps import convert_seconds

_DEFAULT_ERROR_CODES = {401: "InvalidAuthenticationToken", 429: "TooManyRequests"}


class FaultInjector:
    def __init__(self) -> None:
        self._faults: list[Fault] = []
        self._random = Random(0)

    def add_fault(self, fault: Fault) -> None:
        if isinstance(fault.kind, str) and fault.kind not in get_args(FaultKind.__value__):
            raise ValueError(f"unknown fault kind {fault.kind!r}")
        if fault.endpoint and fault.endpoint not in get_args(Endpoint.__value__):
            raise ValueError(f"unknown endpoint {fault.endpoint!r}")
        if (
            fault.kind in ("cross_origin_link", "cross_origin_blob", "redirect")
            and not fault.origin
        ):
            raise ValueError(f"{fault.kind} requires `origin`")
        if fault.kind == "retention_error" and not fault.retention_start:
            raise ValueError(f"{fault.kind} requires `retention_start`")
        if fault.kind == "management_error" and fault.code not in ERRORS:
            raise ValueError(f"{fault.kind} requires a `code` among {', '.join(ERRORS)}")
        if fault.kind == "cross_origin_blob":
            fault.endpoint = "listing"
        fault.next_pages_only |= fault.kind == "expired_skip_token"
        self._faults.append(fault)

    def remove_fault(self, fault: Fault) -> None:
        self._faults.remove(fault)

    def clear_faults(self) -> None:
        self._faults.clear()

    def select_fault(
        self, request: Request, is_applicable: Callable[[Fault], bool] = lambda _: True
    ) -> Fault | None:
        """Return the oldest fault that matches `request` and `is_applicable`, and count its use."""
        for fault in self._faults:
            if (
                _matches_request(fault, request)
                and is_applicable(fault)
                and self._random.random() < fault.probability
            ):
                if fault.count is not None:
                    fault.count -= 1
                request.fault = fault.kind
                return fault
        return None


def build_fault_response(fault: Fault | None, request: Request) -> Response | None:
    """Return the response that replaces the real one, if `fault` has one."""
    match fault:
        case Fault(kind=int(status)):
            return _build_status_response(status, fault, request.endpoint)
        case Fault(kind="reset"):
            return Response(0)
        case Fault(kind="not_json"):
            return Response(200, b"<html>Back soon</html>", {"Content-Type": "text/html"})
        case Fault(kind="no_value"):
            return build_json_response(200, **{"@odata.context": "$metadata"})
        case Fault(kind="redirect"):
            return Response(302, headers={"Location": fault.origin + request.target})
        case Fault(kind="expired_skip_token"):
            return build_expired_token_error().response
        case Fault(kind="rejected_link"):
            return build_bad_request_error("The request is invalid.").response
        case Fault(kind="retention_error"):
            return build_retention_error(fault.retention_start).response
        case Fault(kind="management_error"):
            return build_management_error(fault.code).response
    return None


def _matches_request(fault: Fault, request: Request) -> bool:
    covered_time = fault.covered_time
    default_endpoint = request.endpoint if request.endpoint in LOGIN_ENDPOINTS else None
    return (
        fault.count != 0
        and fault.endpoint in (request.endpoint, default_endpoint)
        and fault.tenant in (None, request.tenant)
        and fault.source in (None, request.source)
        and fault.page_number in (None, request.page_number)
        and (covered_time is None or convert_seconds(covered_time) in request.filter_range)
        and (fault.kind != "retention_error" or (request.start or 0) < fault.retention_start)
        and (request.is_next_page or not fault.next_pages_only)
        and (request.top or math.inf) > fault.top_above
    )


def _build_status_response(status: int, fault: Fault, endpoint: Endpoint) -> Response:
    if fault.body is not None:
        response = Response(status, fault.body)
    elif endpoint == "graph":
        code = fault.code or _DEFAULT_ERROR_CODES.get(status, "UnknownError")
        response = build_graph_error(status, code, fault.message).response
    elif endpoint not in LOGIN_ENDPOINTS:
        code = fault.code or str(status)
        response = build_management_error(code, fault.message, status).response
    else:
        code = fault.code or "temporarily_unavailable"
        response = build_json_response(status, error=code, error_description=fault.message)
    if (seconds := fault.retry_after) is not None:
        date = formatdate(math.ceil(time.time() + seconds), usegmt=True)
        response.headers["Retry-After"] = date if fault.retry_after_as_date else f"{seconds:g}"
    response.headers.update(fault.headers)
    return response
