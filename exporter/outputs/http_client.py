"""The HTTP requests of the `http`, `splunk_hec` and `elasticsearch` outputs."""

import json
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import requests

from exporter.microsoft.errors import ServiceError
from exporter.microsoft.headers import parse_retry_after
from exporter.microsoft.service_text import extract_page_text
from exporter.microsoft.session import HttpSession
from exporter.microsoft.transport_errors import TRANSPORT_ERRORS
from exporter.outputs.base import OutputError, describe_transport_error
from exporter.outputs.encoding import encode_lines
from exporter.settings.outputs import OutputConfig
from exporter.settings.secret import MASK, Secret

MAX_RESPONSE_BYTES = 32_000_000
MAX_ERROR_TEXT_LENGTH = 20_000
MIN_MASKED_HEADER_LENGTH = 8
"""A shorter value of `headers` is not masked in replies, as it would match unrelated text."""


@dataclass(frozen=True)
class Reply:
    """A complete response. Its text reaches a message only through `mask_secrets`."""

    origin: str
    status_code: int
    retry_after_seconds: float | None
    body: bytes = field(repr=False)
    secrets: Iterable[str] = field(repr=False)
    credential_key: str | None

    @cached_property
    def document(self) -> dict[str, Any]:
        """The body, or an empty dict if it is not a JSON object."""
        try:  # A reason may quote a record's lone surrogate, which msgspec refuses.
            document = json.loads(self.body.decode(errors="replace"))
        except ValueError, RecursionError:
            return {}
        return document if isinstance(document, dict) else {}

    @property
    def is_success(self) -> bool:
        return 200 <= self.status_code < 300

    def mask_secrets(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, MASK).replace(json.dumps(secret)[1:-1], MASK)
        return text

    def build_error(
        self, detail: str | None = None, remedy: str | None = None, *, is_too_large: bool = False
    ) -> OutputError:
        """Describe the reply. `detail` defaults to the body, and `remedy` to the status code's."""
        if detail is None:
            text = self.body[:MAX_ERROR_TEXT_LENGTH].decode(errors="replace")
            detail = extract_page_text(self.mask_secrets(text))
        cause = ": ".join(filter(None, [f"{self.origin} returned {self.status_code}", detail]))
        return OutputError(
            ". ".join(filter(None, [cause, remedy or self.get_remedy(self.status_code)])),
            retry_after_seconds=self.retry_after_seconds,
            is_too_large=is_too_large or self.status_code == 413,
        )

    def get_remedy(self, status_code: int) -> str | None:
        match status_code:
            case 401 | 403 if not self.credential_key:
                return "Give the output valid credentials"
            case 401:
                return f"Set {self.credential_key} to a valid credential"
            case 403:
                return f"Check that {self.credential_key} is valid and has permission to write"
            case 404 | 405:
                return "Check url"
            case 413:
                return "Raise the destination's limit on the request size"
            case _ if 300 <= status_code < 400:
                return "Redirects are refused; set url to the final address"
        return None


class HttpClient:
    """Verifies TLS, follows no redirect, uses the proxy variables, and keeps cookies."""

    def __init__(
        self, config: OutputConfig, timeout_seconds: float, scheme: str, secret: Secret | None
    ) -> None:
        """`scheme` is that of the `Authorization` header, which is omitted if `secret` is None."""
        self._config, self._scheme, self._secret = config, scheme, secret
        url_parts = urlsplit(config.url)
        self._origin = f"{url_parts.scheme}://{url_parts.netloc}"
        query_values = [item.rpartition("=")[2] for item in url_parts.query.split("&")]
        header_words = [word for value in config.headers.values() for word in value.split()]
        self._static_secrets = [
            text for text in query_values + header_words if len(text) >= MIN_MASKED_HEADER_LENGTH
        ]
        self._session = HttpSession(timeout_seconds, config.ca_bundle)
        # Without an `auth`, requests would replace the Authorization header with one from .netrc.
        self._session.auth = lambda request: request

    def post_lines(self, path: str, lines: Iterable[bytes], headers: Mapping[str, str]) -> Reply:
        """Send `lines` with the output's compression. Raises `OutputError` if no reply arrives."""
        compression = self._config.compression
        if compression != "none":
            headers = {**headers, "Content-Encoding": compression}
        return self.send_request("POST", path, encode_lines(lines, compression), headers)

    def send_request(
        self, method: str, path: str, body: bytes, headers: Mapping[str, str]
    ) -> Reply:
        """Send to `url` followed by `path`. Raises `OutputError` if no reply arrives."""
        all_headers = {**headers, **self._config.headers}
        secrets = self._read_credentials()
        if secrets:
            all_headers["Authorization"] = f"{self._scheme} {secrets[0]}"
        try:
            with self._session.request(
                method, self._config.url + path, data=body, headers=all_headers, stream=True
            ) as response:
                content = _read_body(response)
        except ServiceError as error:  # The CA file or the proxy URL is invalid.
            raise OutputError(str(error)) from None
        except TRANSPORT_ERRORS as error:
            raise self._build_transport_error(error, secrets) from None
        return Reply(
            self._origin,
            response.status_code,
            parse_retry_after(response.headers),
            content,
            secrets + self._static_secrets,
            self._secret.key if self._secret else None,
        )

    def close_connections(self) -> None:
        self._session.close()

    def _read_credentials(self) -> list[str]:
        """Return the credential as the header carries it, then as it is configured."""
        if not self._secret:
            return []
        try:
            value = self._secret.read_value()
        except ValueError as error:
            raise OutputError(str(error)) from None
        if self._scheme == "Basic":
            return [b64encode(f"{self._config.username}:{value}".encode()).decode(), value]
        if not value.isascii():
            raise OutputError(f"{self._secret.key} must hold only ASCII characters")
        return [value]

    def _build_transport_error(self, error: BaseException, secrets: list[str]) -> OutputError:
        message = describe_transport_error(error, self._origin)
        for secret in secrets + self._static_secrets:  # A malformed status line is quoted.
            message = message.replace(secret, MASK)
        if isinstance(error, requests.ConnectionError) and "ca_bundle" not in message:
            message += ". Check url, and that the destination is running"
        return OutputError(message)


def _read_body(response: requests.Response) -> bytes:
    content = bytearray()
    for chunk in response.iter_content(65_536):
        content += chunk
        if len(content) > MAX_RESPONSE_BYTES:
            break
    return bytes(content)
