"""`manifest.json`: what an export was asked for, and what it has written."""

import hashlib
import os
from pathlib import Path

import msgspec
from msgspec import Struct

from exporter.cli.rendering.json_documents import Document
from exporter.outputs.file import describe_feed_files, sync_directory
from exporter.settings import Settings
from exporter.settings.flags import UsageFailure
from exporter.settings.parsers import TimeSpec
from exporter.time_range import TimeRange, format_timestamp, parse_timestamp

MANIFEST_NAME = "manifest.json"


class ExportRequest(Struct, frozen=True):
    """The arguments that make a command the same export, which it then resumes."""

    since: str
    until: str | None
    format: str
    feeds_digest: str
    """Of the tenants, and of the definitions of their sources."""


class ManifestFile(Struct, frozen=True):
    path: str
    record_count: int
    sha256: str


class ManifestFeed(Struct, frozen=True):
    tenant: str
    source: str
    record_count: int = 0
    complete: bool = False
    error: str | None = None
    covered_since: str | None = None
    """Set if the source retains nothing before this time."""
    gaps: list[Document] = []
    files: list[ManifestFile] = []


class Manifest(Struct, frozen=True):
    since: str
    until: str
    complete: bool
    request: ExportRequest
    feeds: list[ManifestFeed]

    @property
    def time_range(self) -> TimeRange:
        return TimeRange(int(parse_timestamp(self.since)), int(parse_timestamp(self.until)))

    def matches_request(self, request: ExportRequest) -> bool:
        """A time may also be given as the one that an age resolved to."""
        return (
            request.since in {self.request.since, self.since}
            and request.until in {self.request.until, self.until}
            and request.format == self.request.format
            and request.feeds_digest == self.request.feeds_digest
        )


def build_request(since: TimeSpec, until: TimeSpec | None, settings: Settings) -> ExportRequest:
    """`settings` is from `load_export_settings`."""
    assert settings.outputs
    feeds = sorted(
        msgspec.json.encode([entry["name"], entry["tenant"], source], order="sorted", enc_hook=str)
        for entry in settings.tenants or ()
        for source in entry["sources"]
    )
    return ExportRequest(
        _format_time_spec(since),
        _format_time_spec(until) if until else None,
        settings.outputs[0].format,
        hashlib.sha256(b"\n".join(feeds)).hexdigest(),
    )


def _format_time_spec(time_spec: TimeSpec) -> str:
    seconds, is_relative = time_spec
    return f"{seconds}s" if is_relative else format_timestamp(seconds)


def read_manifest(directory: Path, request: ExportRequest) -> Manifest | None:
    """Return None if there is none. Raises `UsageFailure` if it is not that of `request`."""
    path = directory / MANIFEST_NAME
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=Manifest)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise UsageFailure(f"{path} is no export's manifest; choose another --output-dir") from None
    if not manifest.matches_request(request):
        difference = "other tenants or sources, " * (
            request.feeds_digest != manifest.request.feeds_digest
        )
        raise UsageFailure(
            f"{directory} holds a different export ({difference}--since {manifest.since} --until "
            f"{manifest.until} --format {manifest.request.format}); choose another --output-dir"
        )
    return manifest


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Replace the file atomically and durably."""
    temporary_path = directory / f".{MANIFEST_NAME}.partial"
    with temporary_path.open("wb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(directory / MANIFEST_NAME)
    sync_directory(directory)


def list_files(directory: Path, tenant_name: str, source_name: str) -> list[ManifestFile]:
    return [
        ManifestFile(path.relative_to(directory).as_posix(), record_count, sha256)
        for path, record_count, sha256 in describe_feed_files(directory, tenant_name, source_name)
    ]
