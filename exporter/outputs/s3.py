"""Puts each batch at `<prefix>/<batch id>.ndjson` in S3 or a compatible store.

The key and the content are functions of the batch, so a store that ignores `If-None-Match` also
holds each record once.
"""

import hashlib
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from exporter.microsoft.errors import sanitize_text
from exporter.microsoft.headers import parse_retry_after
from exporter.microsoft.service_text import normalize_service_text
from exporter.microsoft.session import MAX_CONNECT_SECONDS
from exporter.outputs.base import Batch, BatchResult, Output, OutputError, describe_transport_error
from exporter.outputs.encoding import NDJSON_SUFFIXES, encode_lines
from exporter.outputs.formats import Formatter
from exporter.outputs.templates import group_by_template
from exporter.outputs.thread_pool import run_in_thread
from exporter.settings import Settings
from exporter.settings.outputs import OutputConfig
from exporter.settings.secret import MASK

KEY_TEMPLATES = ("{tenant}", "{source}", "{date}")
CONTENT_TYPES = {"none": "application/x-ndjson", "gzip": "application/gzip"}
MAX_IDLE_CONNECTIONS = 50
CREDENTIALS_REMEDY = "Give boto3 valid AWS credentials: variables, a credentials file or a role"
REMEDIES = {
    "AccessDenied": "Grant s3:PutObject on the bucket",
    "NoSuchBucket": "Create the bucket, or change bucket",
    "RequestTimeTooSkewed": "Correct this host's clock",
    "AuthorizationHeaderMalformed": "Set region to the bucket's region",
} | dict.fromkeys(
    ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"),
    CREDENTIALS_REMEDY,
)


class _StoreError(OutputError):
    def __init__(self, response: dict[str, Any], bucket: str, secrets: list[str]) -> None:
        metadata, error = response.get("ResponseMetadata", {}), response.get("Error", {})
        self.status_code: int = metadata.get("HTTPStatusCode", 0)
        self.code = str(error.get("Code"))
        text = f"{self.code}: {error.get('Message')}"
        for secret in secrets:
            text = text.replace(secret, MASK)
        message = f"the bucket {bucket} returned {self.status_code}: {normalize_service_text(text)}"
        if 300 <= self.status_code < 400:
            message += ". Redirects are refused; set region or endpoint_url to the bucket's"
        elif remedy := REMEDIES.get(self.code):
            message += f". {remedy}"
        headers = {name.title(): value for name, value in metadata.get("HTTPHeaders", {}).items()}
        super().__init__(message, retry_after_seconds=parse_retry_after(headers))


class S3Output(Output):
    def __init__(self, config: OutputConfig, settings: Settings) -> None:
        self._config = config
        self._timeout_seconds = settings.http_timeout
        self._formatter = Formatter(config.format, settings)
        missing_segments = [segment for segment in KEY_TEMPLATES if segment not in config.prefix]
        segments = [config.prefix.strip("/"), *missing_segments]
        self._prefix_template = "/".join(filter(None, segments))
        self._connection: tuple[Any, Any] | None = None
        """boto3's client, and the credentials that it signs with."""
        self._connection_lock = threading.Lock()

    def send_batch(self, batch: Batch) -> BatchResult:
        lines, compression = self._formatter.format_batch(batch), self._config.compression
        name = f"{batch.id}{NDJSON_SUFFIXES[compression]}"
        groups = group_by_template(self._prefix_template, batch)
        for stored_count, (prefix, indexes) in enumerate(groups.items()):
            try:
                content = encode_lines([lines[index] for index in indexes], compression)
                self._put_object(f"{prefix}/{name}", content)
            except _StoreError as error:
                # The halves of a batch have other keys, so they would repeat a stored object.
                is_too_large = error.status_code == 413 or error.code == "EntityTooLarge"
                error.is_too_large = is_too_large and not stored_count
                raise
        return BatchResult()

    def check_connection(self) -> str:
        try:
            with self._use_client() as client:
                prefix = self._prefix_template.partition("{")[0]
                client.list_objects_v2(Bucket=self._config.bucket, Prefix=prefix, MaxKeys=1)
        except _StoreError as error:
            if error.code != "AccessDenied":
                raise
            return "the credentials may not list the bucket; s3:PutObject was not tested"
        return "the bucket can be listed; s3:PutObject was not tested"

    def close_connections(self) -> None:
        if connection := self._connection:
            connection[0].close()

    def _put_object(self, key: str, content: bytes) -> None:
        digest = run_in_thread(lambda: hashlib.md5(content, usedforsecurity=False).digest())
        with self._use_client() as client:
            try:
                client.put_object(
                    Bucket=self._config.bucket,
                    Key=key,
                    Body=content,
                    ContentType=CONTENT_TYPES[self._config.compression],
                    ContentMD5=b64encode(digest).decode(),
                    IfNoneMatch="*",
                )
            except client.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] != 412:
                    raise

    @contextmanager
    def _use_client(self) -> Iterator[Any]:
        """Yield the client, and convert boto3's errors to `OutputError`."""
        try:
            from botocore import exceptions
        except ImportError:
            raise OutputError("boto3 is not installed. Run: pip install boto3") from None
        credentials = None
        try:
            with self._connection_lock:
                client, credentials = self._connection = self._connection or self._create_client()
            yield client
        except exceptions.ClientError as error:
            secrets = [credentials.secret_key, credentials.token] if credentials else []
            store_error = _StoreError(error.response, self._config.bucket, [*filter(None, secrets)])
            if store_error.status_code in {400, 401, 403}:
                self._connection = None  # A new client reads the credentials file again.
            raise store_error from None
        except exceptions.NoCredentialsError:
            self._connection = None
            raise OutputError(f"no AWS credentials were found. {CREDENTIALS_REMEDY}") from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            endpoint = self._config.endpoint_url or "S3"
            raise OutputError(describe_transport_error(error, endpoint)) from None
        except Exception as error:  # boto3's parsers and credential providers raise any type.
            self._connection = None
            raise OutputError(f"the request to S3 failed: {sanitize_text(str(error))}") from None

    def _create_client(self) -> tuple[Any, Any]:
        import boto3
        from botocore.config import Config

        session = boto3.Session(region_name=self._config.region)
        client = session.client(
            "s3",
            endpoint_url=self._config.endpoint_url,
            verify=str(self._config.ca_bundle) if self._config.ca_bundle else None,
            config=Config(
                connect_timeout=min(self._timeout_seconds, MAX_CONNECT_SECONDS),
                read_timeout=self._timeout_seconds,
                retries={"total_max_attempts": 1},
                max_pool_connections=MAX_IDLE_CONNECTIONS,
                # Some stores refuse the default CRC32 trailer. `Content-MD5` replaces it.
                request_checksum_calculation="when_required",
            ),
        )
        client.meta.events.register_first("needs-retry.s3", _refuse_redirect)
        return client, session.get_credentials()


def _refuse_redirect(response: tuple[Any, dict[str, Any]] | None, **_: object) -> None:
    """Runs before boto3's handler, which recurses if its own `HeadBucket` is redirected too."""
    from botocore.exceptions import ClientError

    if response and 300 <= response[0].status_code < 400:
        raise ClientError(response[1], "")
