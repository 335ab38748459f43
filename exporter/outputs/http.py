"""Posts each batch as NDJSON. Any 2xx confirms it; no reply can name one record."""

from exporter.outputs.base import Batch, BatchResult, Output
from exporter.outputs.encoding import replace_lone_surrogates
from exporter.outputs.formats import Formatter
from exporter.outputs.http_client import HttpClient
from exporter.settings import Settings
from exporter.settings.outputs import OutputConfig

HEADERS = {"Content-Type": "application/x-ndjson"}
INVALID_BODY_STATUS_CODES = {400, 411, 422}


class HttpOutput(Output):
    def __init__(self, config: OutputConfig, settings: Settings) -> None:
        self._formatter = Formatter(config.format, settings)
        self._client = HttpClient(config, settings.http_timeout, "Bearer", config.token)

    def send_batch(self, batch: Batch) -> BatchResult:
        lines = self._formatter.format_batch(batch)
        headers = {**HEADERS, "Idempotency-Key": batch.id}
        reply = self._client.post_lines("", lines, headers)
        if reply.status_code in INVALID_BODY_STATUS_CODES:
            # One lone surrogate would otherwise hold the feed forever.
            valid_lines = [replace_lone_surrogates(line) for line in lines]
            if valid_lines != lines:
                reply = self._client.post_lines("", valid_lines, HEADERS)
        if not reply.is_success:
            raise reply.build_error()
        return BatchResult()

    def check_connection(self) -> str:
        reply = self._client.send_request("POST", "", b"", HEADERS)
        if reply.is_success:
            return "a request with no records was accepted"
        if reply.status_code in INVALID_BODY_STATUS_CODES:
            return f"the URL is reachable, and returns {reply.status_code} for an empty request"
        raise reply.build_error()

    def close_connections(self) -> None:
        self._client.close_connections()
