"""The `$skiptoken` of a nextLink."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple

import msgspec

from .responses import HttpError, build_bad_request_error, build_graph_error

type SortKey = tuple[int, bytes, int]  # a record's timestamp, series seed and index


class SkipToken(NamedTuple):
    query_hash: int
    issue_time: float
    page_number: int
    resume_key: SortKey | None  # of the last record served so far
    follows_empty_page: bool


def encode_skip_token(token: SkipToken) -> str:
    return urlsafe_b64encode(msgspec.json.encode(token)).decode()


def decode_skip_token(text: str) -> SkipToken:
    try:
        return msgspec.json.decode(urlsafe_b64decode(text), type=SkipToken)
    except ValueError:
        raise build_invalid_token_error() from None


def build_invalid_token_error() -> HttpError:
    return build_bad_request_error("Invalid Skip Token")


def build_expired_token_error() -> HttpError:
    return build_graph_error(410, "UnknownError", "Skip token has expired. Restart the query.")
