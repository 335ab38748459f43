import gzip
import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from exporter.outputs.base import OutputError
from exporter.outputs.file import describe_feed_files
from exporter.time_range import DAY_SECONDS
from tests.outputs.support import RECORD_SECOND, build_batch, build_output, build_record

TWO_DAY_BATCH = build_batch(
    [build_record(n, RECORD_SECOND - n % 2 * DAY_SECONDS) for n in range(4)]
)
SCRIPT_HEADER = """
import os, sys
from tests.outputs.test_file import TWO_DAY_BATCH, OutputError, build_file_output
output = build_file_output(sys.argv[1])
"""


def build_file_output(path, **keys):
    return build_output({"type": "file", "path": path, "format": "raw"}, **keys)


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def assert_holds_batch_once(directory):
    paths = list_files(directory)
    assert {path.suffix for path in paths} == {".ndjson"}
    lines = [line for path in paths for line in path.read_bytes().splitlines()]
    assert sorted(lines) == [record[0] for record in TWO_DAY_BATCH.records]


def run_script(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_files_are_named_by_feed_record_date_and_batch(tmp_path):
    result = build_file_output(tmp_path).send_batch(TWO_DAY_BATCH)
    assert sorted(result.files) == [
        (tmp_path / "contoso/signins" / date / f"{TWO_DAY_BATCH.id}.ndjson", 2)
        for date in ("2027-01-05", "2027-01-06")
    ]
    assert_holds_batch_once(tmp_path)


def test_second_send_does_not_replace_the_files(tmp_path):
    first_result = build_file_output(tmp_path).send_batch(TWO_DAY_BATCH)
    inodes = [path.stat().st_ino for path in list_files(tmp_path)]
    assert build_file_output(tmp_path).send_batch(TWO_DAY_BATCH) == first_result
    assert [path.stat().st_ino for path in list_files(tmp_path)] == inodes


def test_other_records_with_reused_stream_ids_get_another_file(tmp_path):
    for number in range(2):
        build_file_output(tmp_path).send_batch(build_batch([build_record(number)]))
    assert len(list_files(tmp_path)) == 2


def test_concurrent_sends_of_one_batch_store_it_once(tmp_path):
    with ThreadPoolExecutor(6) as executor:
        for attempt in range(15):
            output = build_file_output(tmp_path / str(attempt))
            list(executor.map(output.send_batch, [TWO_DAY_BATCH] * 6))
            assert_holds_batch_once(tmp_path / str(attempt))


def test_send_after_a_kill_at_any_file_operation_stores_the_batch_once(tmp_path):
    script = """
for step in range(1000):
    if not (pid := os.fork()):
        output, steps = build_file_output(f"{sys.argv[1]}/{step}"), iter(range(1000))
        def exit_at_step(event, _):
            if event.startswith(("os.", "open")) and next(steps) == step:
                os._exit(9)
        sys.addaudithook(exit_at_step)
        output.send_batch(TWO_DAY_BATCH)
        os._exit(0)
    if not os.waitpid(pid, 0)[1]:
        sys.exit(print(step))
"""
    step_count = int(run_script(SCRIPT_HEADER + script, tmp_path).stdout)
    assert step_count > 10
    assert list(tmp_path.rglob("*.partial"))
    assert all(path.read_bytes().count(b"\n") == 2 for path in tmp_path.rglob("*.ndjson"))
    for step in range(step_count):
        build_file_output(tmp_path / str(step)).send_batch(TWO_DAY_BATCH)
        assert_holds_batch_once(tmp_path / str(step))


def test_temporary_file_of_another_batch_is_deleted_only_when_old(tmp_path):
    directory = tmp_path / "contoso/signins"
    directory.mkdir(parents=True)
    for name in (".old.partial", ".new.partial"):
        (directory / name).touch()
    os.utime(directory / ".old.partial", (0, 0))
    build_file_output(tmp_path).send_batch(build_batch())
    assert [path.name for path in directory.glob(".*")] == [".new.partial"]


def test_failed_write_leaves_no_file_and_recovers_under_gevent(tmp_path):
    script = """
import pathlib, resource
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (5, limits[1]))
try:
    output.send_batch(TWO_DAY_BATCH)
except OutputError as error:
    print(error, [path for path in pathlib.Path(sys.argv[1]).rglob("*") if path.is_file()])
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
output.send_batch(TWO_DAY_BATCH)
"""
    patch = "from gevent import monkey; monkey.patch_all()"
    result = run_script(patch + SCRIPT_HEADER + script, tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith("Raise the file size limit, or lower batch_max_bytes []\n")
    assert_holds_batch_once(tmp_path)


def test_file_in_place_of_the_directory_is_reported_until_it_is_removed(tmp_path):
    (path := tmp_path / "archive").touch()
    output = build_file_output(path)
    with pytest.raises(OutputError, match="Move the file"):
        output.check_connection()
    with pytest.raises(OutputError, match="Move the file"):
        output.send_batch(TWO_DAY_BATCH)
    path.unlink()
    output.send_batch(TWO_DAY_BATCH)
    assert_holds_batch_once(path)


def test_check_creates_nothing(tmp_path):
    assert "can be created" in build_file_output(tmp_path / "a/b").check_connection()
    assert not list(tmp_path.iterdir())


def test_tenant_names_cannot_escape_the_path_or_collide(tmp_path):
    names = ["..", "../x", ".._x", "/x", "", "a\0b", "\ud800", "é" * 200]
    for name in names:
        build_file_output(tmp_path / "a/b").send_batch(build_batch(tenant_name=name))
    assert len(list(tmp_path.glob("a/b/*/signins/*/*.ndjson"))) == len(names)


def test_summaries_match_the_compressed_files(tmp_path):
    build_file_output(tmp_path, compression="gzip").send_batch(TWO_DAY_BATCH)
    paths = list_files(tmp_path)
    assert gzip.decompress(paths[0].read_bytes()) == b'{"id": 1}\n{"id": 3}\n'
    assert describe_feed_files(tmp_path, "contoso", "signins") == [
        (path, 2, hashlib.sha256(path.read_bytes()).hexdigest()) for path in paths
    ]
