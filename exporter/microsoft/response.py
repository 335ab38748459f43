"""Reads a response's body, and decompresses it within a size limit."""

import io
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import gevent
import requests
from gevent import monkey
from gevent.util import wrap_errors
from isal import isal_zlib

from exporter.microsoft.download_limiter import Reservation
from exporter.microsoft.errors import PageTooLargeError, ServiceError, TransientError
from exporter.microsoft.headers import parse_http_date

MAX_PAGE_BYTES = 64_000_000
MAX_INLINE_GZIP_BYTES = 1_000_000
"""On gevent, a native thread inflates a longer body, so that other greenlets can run meanwhile."""


class Response(NamedTuple):
    """A response whose body is still compressed, so that many can be held in memory."""

    content: bytes
    is_gzipped: bool = False
    server_time: int | None = None
    """The `Date` header, in epoch seconds."""
    headers: Mapping[str, str] = MappingProxyType({})
    max_bytes: int = MAX_PAGE_BYTES
    reservation: Reservation | None = None
    """Covers `content` until `decompress_body`, whose caller then bounds the memory."""

    @property
    def declared_size(self) -> int:
        """The decompressed size according to the gzip trailer, which is not yet validated."""
        return int.from_bytes(self.content[-4:], "little") if self.is_gzipped else len(self.content)

    def decompress_body(self) -> bytes:
        """Raises `TransientError` for invalid gzip, `PageTooLargeError` over `max_bytes`."""
        if self.reservation:
            self.reservation.release_bytes()
        if len(self.content) <= MAX_INLINE_GZIP_BYTES or not monkey.is_module_patched("threading"):
            return self._decompress_content()
        # isal releases the GIL. Without `wrap_errors`, gevent would print a traceback.
        decompress_or_return_error = wrap_errors((ServiceError,), self._decompress_content)
        result: bytes | ServiceError = gevent.get_hub().threadpool.apply(decompress_or_return_error)
        if isinstance(result, ServiceError):
            raise result
        return result

    def _decompress_content(self) -> bytes:
        body, max_bytes = self.content, self.max_bytes
        if self.is_gzipped and len(body) <= max_bytes:
            decompressor = isal_zlib.decompressobj(wbits=31)
            try:
                body = decompressor.decompress(body, max_bytes + 1)
            except isal_zlib.error:  # type: ignore[misc]  # isal's stub declares an instance.
                raise TransientError("the response is not valid gzip") from None
            if not decompressor.eof and len(body) <= max_bytes:
                raise TransientError("the response is truncated")
        if len(body) > max_bytes:
            raise PageTooLargeError(f"a page is larger than {max_bytes // 10**6} MB")
        return body


def read_response(
    http_response: requests.Response, max_bytes: int, reservation: Reservation | None
) -> Response:
    """Read at most `max_bytes` and one chunk. An unread remainder closes the connection."""
    if http_response.status_code == 503:
        return Response(b"")  # Microsoft documents that the retry needs a new connection.
    content = io.BytesIO()  # Unlike a join of chunks, `getvalue` makes no second copy.
    try:
        for chunk in http_response.raw.stream(2**20, decode_content=False):
            content.write(chunk)
            if content.tell() > max_bytes:
                break
            if reservation:
                reservation.reserve_bytes(content.tell())
    except BaseException:
        if reservation:
            reservation.release_bytes()
        raise
    headers = http_response.headers
    return Response(
        content.getvalue(),
        is_gzipped=headers.get("Content-Encoding", "").lower() == "gzip",
        server_time=parse_http_date(headers.get("Date", "")),
        headers=headers,
        max_bytes=max_bytes,
        reservation=reservation,
    )
