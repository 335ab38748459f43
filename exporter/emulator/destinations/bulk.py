"""The `_bulk` API of Elasticsearch, for a user whose only write privilege is `create_doc`."""

import json
import re
from base64 import b64encode
from collections import defaultdict
from typing import Any
from urllib.parse import unquote

import msgspec

from .model import Destination, Fault, Options, Request, Response, is_utf_8

MAX_BODY_BYTES = 100 * 2**20
MAX_ID_BYTES = 512
USERNAME = "exporter"


class _Target(msgspec.Struct, forbid_unknown_fields=True):
    id: str = msgspec.field(name="_id")
    index: str | None = msgspec.field(name="_index", default=None)


class _Action(msgspec.Struct, forbid_unknown_fields=True):
    create: _Target


class _Document(msgspec.Struct):
    timestamp: str | None = msgspec.field(name="@timestamp", default=None)


_ACTION_DECODER = msgspec.json.Decoder(_Action)
_DOCUMENT_DECODER = msgspec.json.Decoder(_Document)


def _build_error(status: int, error_type: str, reason: str) -> dict[str, Any]:
    return {"status": status, "error": {"type": error_type, "reason": reason}}


def _build_error_response(status: int, error_type: str, reason: str) -> Response:
    return Response(status, _build_error(status, error_type, reason))


def _filter_reply(document: dict[str, Any], filter_path: str) -> dict[str, Any]:
    """Apply top-level paths, and paths of the form `items.*.FIELD`."""
    paths = filter_path.split(",")
    fields = {path.split(".")[2] for path in paths if path.startswith("items.*.")}
    items = [{key: item[key] for key in fields if key in item} for item in document["items"]]
    filtered = {key: value for key, value in document.items() if key in paths}
    # Elasticsearch omits an item that is left empty, which shifts the positions of the others.
    return filtered | {"items": [item for item in items if item]}


class BulkApi(Destination):
    """`list_records` returns `{"_index", "_id", "_source"}`, as a search does."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._ids_by_index: defaultdict[str, set[str]] = defaultdict(set)

    def handle_request(self, request: Request, fault: Fault | None) -> Response:
        if fault and fault.kind == "reply":
            return _build_error_response(fault.status, fault.error_type, fault.reason)
        basic_credentials = b64encode(f"{USERNAME}:{self.options.token}".encode()).decode()
        valid_headers = {f"ApiKey {self.options.token}", f"Basic {basic_credentials}"}
        if request.headers.get("authorization") not in valid_headers:
            return _build_error_response(401, "security_exception", "unable to authenticate")
        if (request.method, request.path) == ("GET", "/"):
            if self.options.is_write_only:
                return _build_error_response(403, "security_exception", "action is unauthorized")
            return Response(200, {"version": {"number": "9.0.0"}})
        match = re.fullmatch(r"(?:/([^/]+))?/_bulk", request.path)
        if request.method != "POST" or not match:
            return Response(405, {"error": "Incorrect HTTP method for uri", "status": 405})
        if request.headers.get("content-type") != "application/x-ndjson":
            return Response(406, {"error": "Content-Type header is not supported", "status": 406})
        if len(request.body) > (self.options.max_body_bytes or MAX_BODY_BYTES):
            return Response(413, b"")
        return self._create_documents(request, unquote(match[1] or ""), fault)

    def _create_documents(self, request: Request, index: str, fault: Fault | None) -> Response:
        if not request.body:
            return _build_error_response(400, "parse_exception", "request body is required")
        *lines, remainder = request.body.split(b"\n")
        try:
            targets = [_ACTION_DECODER.decode(line).create for line in lines[::2]]
            if remainder or len(lines) % 2:
                raise ValueError("The bulk request must be terminated by a newline")
            if any(not 0 < len(target.id.encode()) <= MAX_ID_BYTES for target in targets):
                raise ValueError(f"id must have 1 to {MAX_ID_BYTES} bytes")
        except (ValueError, msgspec.DecodeError) as error:
            return _build_error_response(400, "illegal_argument_exception", str(error))
        items = []
        for position, (target, source) in enumerate(zip(targets, lines[1::2], strict=True)):
            index_name = target.index or index
            if fault and position >= fault.stored_count:
                item = _build_error(fault.status, fault.error_type, fault.reason)
            else:
                item = self._create_document(index_name, target.id, source)
            items.append({"_index": index_name, "_id": target.id, **item})
        document = {"took": 1, "errors": any("error" in item for item in items), "items": items}
        if "filter_path" in request.query:
            document = _filter_reply(document, request.query["filter_path"])
        filtered_items: Any = document["items"]
        return Response(200, document | {"items": [{"create": item} for item in filtered_items]})

    def _create_document(self, index: str, document_id: str, source: bytes) -> dict[str, Any]:
        if index not in self._ids_by_index and (
            index != index.lower() or not re.fullmatch(r'(?![_+-]|\.\.?$)[^\\/*?"<>|,#: ]+', index)
        ):
            return _build_error(400, "invalid_index_name_exception", f"Invalid name [{index}]")
        if self.options.indexes is not None and index not in self.options.indexes:
            return _build_error(404, "index_not_found_exception", f"no such index [{index}]")
        if not self._is_valid_document(index, source):
            if self.options.use_failure_store:
                return {"status": 201, "failure_store": "used"}
            preview = json.loads(source) if b"\\ud" in source else ""  # May hold a lone surrogate.
            return _build_error(400, "document_parsing_exception", f"failed to parse {preview}")
        if document_id in self._ids_by_index[index]:
            reason = f"[{document_id}]: version conflict, document already exists"
            return _build_error(409, "version_conflict_engine_exception", reason)
        self._ids_by_index[index].add(document_id)
        metadata = msgspec.json.encode({"_index": index, "_id": document_id})
        self.store_records([b'%b,"_source":%b}' % (metadata[:-1], source)])
        return {"status": 201, "result": "created"}

    def _is_valid_document(self, index: str, source: bytes) -> bool:
        if not is_utf_8(source) or self.has_rejection_marker(source):
            return False
        try:
            document = _DOCUMENT_DECODER.decode(source)
        except msgspec.DecodeError:
            return False
        is_data_stream = index.startswith("logs-")
        return document.timestamp is not None or not is_data_stream
