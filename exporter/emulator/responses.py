"""HTTP responses, and Graph's error format."""

import json
import math
import time
import uuid
from dataclasses import dataclass, field


@dataclass
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


class HttpError(Exception):
    """Ends the handling of a request with `response`."""

    def __init__(self, response: Response) -> None:
        self.response = response


def build_json_response(status: int, **body: object) -> Response:
    return Response(status, json.dumps(body).encode())


def build_graph_error(status: int, code: str, message: str) -> HttpError:
    request_id = str(uuid.uuid4())
    date = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime())
    inner_error = {"request-id": request_id, "date": date}
    error = {"code": code, "message": message, "innerError": inner_error}
    response = build_json_response(status, error=error)
    response.headers["request-id"] = request_id
    return HttpError(response)


def build_throttling_error(retry_after: float | None) -> HttpError:
    error = build_graph_error(429, "TooManyRequests", "Too many requests.")
    if retry_after is not None:
        error.response.headers["Retry-After"] = f"{math.ceil(retry_after * 1000) / 1000:g}"
    return error


def build_bad_request_error(message: str) -> HttpError:
    return build_graph_error(400, "BadRequest", message)
