"""A receiver of NDJSON, which refuses a whole request for one invalid line."""

import msgspec

from .model import Destination, Fault, Request, Response, is_utf_8

_OBJECT_DECODER = msgspec.json.Decoder(msgspec.defstruct("AnyObject", []))


class Receiver(Destination):
    def handle_request(self, request: Request, fault: Fault | None) -> Response:
        if fault:
            return Response(fault.status, {"message": fault.reason})
        if request.headers.get("authorization") != f"Bearer {self.options.token}":
            return Response(401, {"message": "invalid token"})
        if (request.method, request.path) != ("POST", "/ingest"):
            return Response(404, {"message": "not found"})
        if len(request.body) > (self.options.max_body_bytes or 100_000_000):
            return Response(413, {"message": "request too large"})
        if request.headers.get("content-type") != "application/x-ndjson":
            return Response(415, {"message": "expected application/x-ndjson"})
        *lines, remainder = request.body.split(b"\n")
        if remainder or not is_utf_8(request.body) or self.has_rejection_marker(request.body):
            return Response(400, {"message": "invalid body"})
        try:
            for line in lines:
                _OBJECT_DECODER.decode(line)
        except msgspec.DecodeError:
            return Response(400, {"message": "invalid JSON"})
        self.store_records(lines)
        return Response(204, b"")
