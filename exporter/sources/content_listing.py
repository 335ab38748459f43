"""Parses the Management Activity API's listings, and splits them among readers. No I/O."""

import math
from collections.abc import Mapping, Sequence

import msgspec
from xxhash import xxh3_64_digest

from exporter.microsoft.errors import TransientError
from exporter.sources.base import Receipt
from exporter.time_range import TimeRange, parse_timestamp

SLICE_BLOB_COUNT = 24
"""A slice downloads its blobs one after another, and costs a listing besides."""
MIN_SPLIT_BLOB_COUNT = 36


class Blob(msgspec.Struct, array_like=True):
    """A blob that is still to be downloaded."""

    url: str
    created_at: int
    id_digest: bytes
    failure_count: int = 0

    @property
    def receipt(self) -> Receipt:
        return Receipt(self.created_at, self.id_digest)


class _ListedBlob(msgspec.Struct, rename="camel"):
    content_id: str
    content_uri: str
    content_created: str


class _Subscription(msgspec.Struct, rename="camel"):
    content_type: str
    status: str | None = None


_decode_listing = msgspec.json.Decoder(list[_ListedBlob]).decode
_decode_subscriptions = msgspec.json.Decoder(list[_Subscription]).decode


def parse_listing(body: bytes) -> list[Blob]:
    """Raises `TransientError` if `body` is no listing."""
    try:
        return [
            Blob(
                listed.content_uri,
                max(0, math.floor(parse_timestamp(listed.content_created))),
                xxh3_64_digest(listed.content_id.encode()),
            )
            for listed in _decode_listing(body)
        ]
    except ValueError as error:
        raise TransientError(f"the response is not a list of blobs: {error}") from None


def parse_subscription_status(body: bytes, content_type: str) -> str | None:
    """Return the status in lower case, or None if there is no subscription to `content_type`."""
    try:
        subscriptions = _decode_subscriptions(body)
    except ValueError as error:
        raise TransientError(f"the response is not a list of subscriptions: {error}") from None
    for subscription in subscriptions:
        if subscription.content_type.lower() == content_type.lower():
            # Without a status, the listing of content reports a disabled subscription.
            return (subscription.status or "enabled").lower()
    return None


def get_next_page_url(headers: Mapping[str, str]) -> str | None:
    """Microsoft documents both spellings. `headers` must ignore case."""
    return headers.get("NextPageUri") or headers.get("NextPageUrl") or None


def choose_split_seconds(
    blobs: Sequence[Blob], time_range: TimeRange, *, has_next_page: bool
) -> list[int]:
    """Return the seconds that split `time_range` into slices of about `SLICE_BLOB_COUNT` blobs."""
    if len(blobs) < MIN_SPLIT_BLOB_COUNT:
        return []
    start, stop = time_range
    seconds = sorted(blob.created_at for blob in blobs)
    slice_count = math.ceil(len(seconds) / SLICE_BLOB_COUNT)
    # A cut follows a blob's creation, because a window that ends inside a blob may divide it.
    cuts = {seconds[len(seconds) * n // slice_count - 1] + 1 for n in range(1, slice_count)}
    if has_next_page:  # Several readers list the remainder, on whichever side it is.
        first, after_last = seconds[0], seconds[-1] + 1
        span_seconds = after_last - first
        cuts |= {after_last + n * span_seconds for n in (0, 1, 2, 4, 8)}
        cuts |= {first - n * span_seconds for n in (1, 2, 4, 8)}
    else:
        cuts.discard(seconds[-1] + 1)
    return sorted(cut for cut in cuts if start < cut < stop)
