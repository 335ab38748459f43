"""Creates documents through the `_bulk` API of Elasticsearch or OpenSearch.

A document's `_id` is its record key, so a record that is sent again conflicts with itself.
"""

from typing import Any
from urllib.parse import quote

import msgspec

from exporter.microsoft.errors import sanitize_text
from exporter.outputs.base import Batch, BatchResult, Output, OutputError, build_partial_result
from exporter.outputs.formats import Formatter, encode_timestamp
from exporter.outputs.http_client import HttpClient, Reply
from exporter.outputs.templates import group_by_template
from exporter.settings import Settings
from exporter.settings.outputs import OutputConfig

HEADERS = {"Content-Type": "application/x-ndjson"}
FILTER_PATH = "error,items.*.status,items.*.error,items.*.failure_store"
INDEX_ERROR_TYPES = {
    "index_closed_exception",
    "invalid_index_name_exception",
    "validation_exception",
    "cluster_block_exception",
}
INDEX_ERROR_PHRASES = ("pipeline with id", "no write index", "write ops with an op_type")
"""With `INDEX_ERROR_TYPES`: errors that have status 400, although every document would get them."""
FAILURE_STORE_REASON = "the document was diverted to the data stream's failure store"


class ElasticsearchOutput(Output):
    def __init__(self, config: OutputConfig, settings: Settings) -> None:
        self._index_template = config.index or ""
        self._formatter = Formatter(config.format, settings)
        scheme, secret = (
            ("Basic", config.password) if config.password else ("ApiKey", config.api_key)
        )
        self._client = HttpClient(config, settings.http_timeout, scheme, secret)

    def send_batch(self, batch: Batch) -> BatchResult:
        documents, records = self._build_documents(batch), batch.records
        rejections: dict[int, str] = {}
        retry_indexes: list[int] = []
        errors: list[OutputError] = []
        is_unavailable = False
        for index_name, indexes in group_by_template(self._index_template, batch).items():
            if is_unavailable:  # Another request could cost another timeout.
                retry_indexes += indexes
                continue
            lines: list[bytes] = []
            for index in indexes:
                lines += (b'{"create":{"_id":"%b"}}' % records[index][1], documents[index])
            path = f"/{quote(index_name.lower(), safe='')}/_bulk?filter_path={FILTER_PATH}"
            try:
                reply = self._client.post_lines(path, lines, HEADERS)
                items = _get_items(reply, len(indexes))
            except OutputError as error:
                errors.append(error)
                retry_indexes += indexes
                is_unavailable = True
                continue
            for index, item in zip(indexes, items, strict=True):
                if _is_stored(item):
                    continue
                if reason := _get_rejection_reason(reply, item):
                    rejections[index] = reason
                else:
                    retry_indexes.append(index)
                    errors = errors or [_build_item_error(reply, item)]
        if errors:
            return build_partial_result(batch, rejections, sorted(retry_indexes), errors[0])
        return BatchResult(rejections=rejections)

    def check_connection(self) -> str:
        reply = self._client.send_request("GET", "/", b"", {})
        if reply.is_success and "version" in reply.document:
            return "the cluster accepts the credentials"
        if reply.status_code in {403, 404}:
            # A user that may only write cannot read `/`. An empty `_bulk` fails after the login.
            reply = self._client.send_request("POST", "/_bulk", b"", HEADERS)
            if reply.status_code == 400 and "error" in reply.document:
                return "the cluster accepts the credentials"
        raise _build_reply_error(reply)

    def close_connections(self) -> None:
        self._client.close_connections()

    def _build_documents(self, batch: Batch) -> list[bytes]:
        lines = self._formatter.format_batch(batch)
        if self._formatter.format_name != "azure_monitor":
            return lines
        # The ingest pipelines of Elastic's integrations read the record from these fields.
        if self._formatter.get_base_source_name(batch).startswith("m365_"):
            field_name = b"o365audit"
        else:
            field_name, lines = b"message", [msgspec.json.encode(line.decode()) for line in lines]
        return [
            b'{"@timestamp":"%b","%b":%b}' % (encode_timestamp(second), field_name, line)
            for second, line in zip(batch.epoch_seconds, lines, strict=True)
        ]


def _get_items(reply: Reply, expected_count: int) -> list[dict[str, Any]]:
    """Return the result of each action. Raises `OutputError` unless the reply has all of them."""
    match reply.document:
        case {"items": [*actions]} if reply.is_success and len(actions) == expected_count:
            items = [action.get("create") for action in actions if isinstance(action, dict)]
            valid_items = [
                item for item in items if isinstance(item, dict) and type(item.get("status")) is int
            ]
            if len(valid_items) == expected_count:
                return valid_items
    raise _build_reply_error(reply)


def _is_stored(item: dict[str, Any]) -> bool:
    if item["status"] == 409:
        return _get_error_field(item, "type") in {"version_conflict_engine_exception", ""}
    return item["status"] in {200, 201} and item.get("failure_store") != "used"


def _get_rejection_reason(reply: Reply, item: dict[str, Any]) -> str | None:
    """Return None if the cause is not the document, which must then be sent again."""
    if item["status"] in {200, 201}:
        return FAILURE_STORE_REASON
    is_index_error = _get_error_field(item, "type") in INDEX_ERROR_TYPES or (
        _get_error_field(item, "type") == "illegal_argument_exception"
        and any(phrase in _get_error_field(item, "reason") for phrase in INDEX_ERROR_PHRASES)
    )
    return _describe_error(reply, item) if item["status"] == 400 and not is_index_error else None


def _get_error_field(container: dict[str, Any], key: str) -> str:
    error = container.get("error")
    return str(error.get(key) or "") if isinstance(error, dict) else ""


def _describe_error(reply: Reply, container: dict[str, Any]) -> str:
    error, parts = container.get("error"), []
    while isinstance(error, dict):
        parts += [str(error[key]) for key in ("type", "reason") if error.get(key)]
        error = error.get("caused_by")
    text = ": ".join(parts) or f"status {container.get('status', reply.status_code)}"
    return sanitize_text(reply.mask_secrets(text), 500).rstrip(".")


def _get_remedy(reply: Reply, container: dict[str, Any], status_code: int) -> str | None:
    error_type, reason = _get_error_field(container, "type"), _get_error_field(container, "reason")
    if "flood-stage" in reason or "disk usage" in reason:
        return "Free disk space on the cluster"
    if error_type == "index_not_found_exception":
        return "Create the index or allow its automatic creation, or change index"
    if error_type == "invalid_index_name_exception":
        return "Change index"
    if error_type == "index_closed_exception":
        return "Open the index"
    if error_type == "cluster_block_exception":
        return "Remove the write block from the index"
    if error_type == "security_exception" and status_code == 403:
        return "Grant the privileges create_doc and auto_configure on the index"
    return reply.get_remedy(status_code)


def _build_item_error(reply: Reply, item: dict[str, Any]) -> OutputError:
    cause = f"{reply.origin} returned {item['status']} for a document"
    if "error" in item:
        cause += f": {_describe_error(reply, item)}"
    remedy = _get_remedy(reply, item, item["status"])
    return OutputError(
        f"{cause}. {remedy}" if remedy else cause, retry_after_seconds=reply.retry_after_seconds
    )


def _build_reply_error(reply: Reply) -> OutputError:
    if reply.is_success:
        return reply.build_error("the body is not a complete reply of Elasticsearch", "Check url")
    if not isinstance(reply.document.get("error"), dict):
        return reply.build_error()
    remedy = _get_remedy(reply, reply.document, reply.status_code)
    return reply.build_error(_describe_error(reply, reply.document), remedy)
