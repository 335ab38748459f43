"""Writes each batch to `PATH/<tenant>/<source>/<date>/<batch id>.ndjson`.

A file gets its name only when it is complete and durable, and the name is a function of the batch.
A batch that is sent again therefore finds its files, and changes nothing.
"""

import errno
import gzip
import hashlib
import os
import secrets
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from exporter.outputs.base import Batch, BatchResult, Output, OutputError, WrittenFile
from exporter.outputs.encoding import NDJSON_SUFFIXES, encode_lines
from exporter.outputs.formats import Formatter
from exporter.outputs.templates import escape_name, group_by_template
from exporter.outputs.thread_pool import run_in_thread
from exporter.settings import Settings
from exporter.settings.outputs import OutputConfig

MAX_TEMPORARY_FILE_AGE_SECONDS = 3600
FILE_MODE = 0o640
TEMPORARY_SUFFIX = ".partial"
NO_HARD_LINK_ERRNOS = {errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL}
REMEDIES = {
    errno.ENOSPC: "Free space on that volume",
    errno.EDQUOT: "Free space on that volume, or raise the disk quota",
    errno.EFBIG: "Raise the file size limit, or lower batch_max_bytes",
    errno.EROFS: "Mount that volume read-write, or change path",
    errno.EACCES: "Give the exporter's user write permission, or change path",
    errno.ENOTDIR: "Move the file that is in place of a directory, or change path",
    errno.EEXIST: "Move the file that is in place of a directory, or change path",
}


class FileSummary(NamedTuple):
    path: Path
    record_count: int
    sha256: str


class FileOutput(Output):
    def __init__(self, config: OutputConfig, settings: Settings) -> None:
        self._config = config
        self._formatter = Formatter(config.format, settings)

    def send_batch(self, batch: Batch) -> BatchResult:
        lines = self._formatter.format_batch(batch)
        directory = _get_feed_directory(self._config.path, batch.tenant_name, batch.source_name)
        batch_id, compression = batch.id, self._config.compression
        contents, files = {}, []
        for date, indexes in group_by_template("{date}", batch).items():
            path = directory / date / f"{batch_id}{NDJSON_SUFFIXES[compression]}"
            contents[path] = encode_lines([lines[index] for index in indexes], compression)
            files.append(WrittenFile(path, len(indexes)))
        del lines
        try:
            run_in_thread(lambda: _write_files(directory, batch_id, contents), self._config.name)
        except OSError as error:
            raise self._build_error(error) from None
        return BatchResult(files=files)

    def check_connection(self) -> str:
        path = self._config.path
        try:
            directory = next(parent for parent in (path, *path.parents) if os.path.lexists(parent))
            with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
                file.write(b"\n")
                os.fsync(file.fileno())
        except OSError as error:
            raise self._build_error(error) from None
        return f"{path} is writable" if directory == path else f"{path} can be created"

    def _build_error(self, error: OSError) -> OutputError:
        message = f"cannot write to {self._config.path}: {error.strerror}"
        remedy = REMEDIES.get(error.errno or 0)
        return OutputError(f"{message}. {remedy}" if remedy else message)


def describe_feed_files(root: Path, tenant_name: str, source_name: str) -> list[FileSummary]:
    """Read a feed's complete files, in the order of their paths. Raises `OSError`."""
    directory = _get_feed_directory(root, tenant_name, source_name)
    paths = (path for suffix in NDJSON_SUFFIXES.values() for path in directory.glob(f"*/*{suffix}"))
    return [_describe_file(path) for path in sorted(paths)]


def _describe_file(path: Path) -> FileSummary:
    content = path.read_bytes()
    lines = gzip.decompress(content) if path.suffix == ".gz" else content
    return FileSummary(path, lines.count(b"\n"), hashlib.sha256(content).hexdigest())


def _get_feed_directory(root: Path, tenant_name: str, source_name: str) -> Path:
    return root / escape_name(tenant_name) / escape_name(source_name)


def _write_files(feed_directory: Path, batch_id: str, contents: dict[Path, bytes]) -> None:
    _create_directory(feed_directory)
    try:
        for path, content in contents.items():
            _create_directory(path.parent)
            if not path.exists():
                name = f".{batch_id}.{secrets.token_hex(8)}{TEMPORARY_SUFFIX}"
                _write_file(feed_directory / name, path, content)
            # Also for an existing file: its writer may have been killed before this step.
            sync_directory(path.parent)
        sync_directory(feed_directory)
    except OSError as error:
        if error.errno in {errno.ENOSPC, errno.EDQUOT}:  # An earlier attempt may hold the space.
            _delete_temporary_files(feed_directory, batch_id)
        raise
    _delete_temporary_files(feed_directory, batch_id)


def _write_file(temporary_path: Path, path: Path, content: bytes) -> None:
    try:
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, FILE_MODE)
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        _publish_file(temporary_path, path)
    except FileExistsError, FileNotFoundError:
        # Another worker completed the same batch first, and may have deleted `temporary_path`.
        if not path.exists():
            raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _publish_file(temporary_path: Path, path: Path) -> None:
    """Unlike a rename, a link cannot replace a file, which a shipper would then read again."""
    try:
        path.hardlink_to(temporary_path)
    except OSError as error:
        if error.errno not in NO_HARD_LINK_ERRNOS:
            raise
        temporary_path.replace(path)


def _delete_temporary_files(feed_directory: Path, batch_id: str) -> None:
    """Delete what killed workers left: of this batch, or too old to belong to a running write."""
    min_modified_at = time.time() - MAX_TEMPORARY_FILE_AGE_SECONDS
    for path in feed_directory.glob(f".*{TEMPORARY_SUFFIX}"):
        with suppress(OSError):
            if path.name.startswith(f".{batch_id}.") or path.stat().st_mtime < min_modified_at:
                path.unlink()


def _create_directory(directory: Path) -> None:
    """Create `directory` and its parents durably."""
    if not directory.is_dir():
        _create_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        sync_directory(directory.parent)


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a directory.
            raise
    finally:
        os.close(descriptor)
