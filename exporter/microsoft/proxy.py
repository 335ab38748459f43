"""Parses a proxy URL so that no error message can contain its password."""

import re
from base64 import b64encode
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from urllib3.util import parse_url

from exporter.microsoft.errors import AccessDeniedError


class Proxy(NamedTuple):
    origin: str
    headers: dict[str, str]


def parse_proxy_url(url: str) -> Proxy:
    """Split `url` into an origin without credentials, and the header that carries them.

    The credentials end at the last `@`, so a password may contain `#`, `/`, `?` or `@` unescaped.
    A standard parser would take part of such a password for the host, and quote it in its errors.
    """
    if match := re.fullmatch(r"(?is)(?:(https?)://|(?!\w+://))(?:(.*)@)?([^@]+)", url.strip()):
        scheme, credentials, address = match.groups()
        with suppress(ValueError):
            parts = parse_url(f"{scheme or 'http'}://{address}")
            if parts.host:
                return Proxy(f"{parts.scheme}://{parts.netloc}", _build_headers(credentials))
    raise AccessDeniedError(
        "the proxy URL in https_proxy, http_proxy or all_proxy is invalid. "
        "It must have the form http[s]://[USER:PASSWORD@]HOST[:PORT]"
    )


def _build_headers(credentials: str | None) -> dict[str, str]:
    if not credentials:
        return {}
    user, _, password = credentials.partition(":")
    encoded = b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
    return {"Proxy-Authorization": f"Basic {encoded}"}
