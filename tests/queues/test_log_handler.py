import logging
import subprocess
import sys
from collections import Counter
from contextlib import closing
from logging.handlers import RotatingFileHandler, WatchedFileHandler

import pytest

from exporter.queues.log_handler import LineHandler

WRITER_PRELUDE = """
import fcntl, logging, os, signal, sys
from exporter.queues.log_handler import install_line_handlers
logging.basicConfig(stream=sys.stdout, format="%(message)s")
install_line_handlers(logging.root)
fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 4096)
"""


def run_writer(source):
    command = [sys.executable, "-c", WRITER_PRELUDE + source]
    return subprocess.check_output(command, text=True, timeout=60).splitlines()


def write_line(handler, text):
    LineHandler(handler).write_record(logging.makeLogRecord({"msg": text}))


@pytest.mark.parametrize("is_blocking", [True, False])
def test_the_lines_of_processes_that_share_a_pipe_stay_whole(is_blocking):
    lines = run_writer(f"""
os.set_blocking(1, {is_blocking})
line = "a" * 20_000 if os.fork() else "b" * 20_000 if os.fork() else "short"
for _ in range(200):
    logging.warning(line)
""")
    assert Counter(lines) == {"a" * 20_000: 200, "b" * 20_000: 200, "short": 200}


def test_the_partial_line_of_a_killed_process_does_not_garble_the_next():
    lines = run_writer("""
read_end, write_end = os.pipe()
logging.root.handlers = [logging.StreamHandler(open(write_end, "w"))]
install_line_handlers(logging.root)
if not (child_pid := os.fork()):
    logging.warning("a" * 1_000_000)
os.read(read_end, 1)
os.kill(child_pid, signal.SIGKILL)
os.waitpid(child_pid, 0)
os.read(read_end, 1_000_000)
logging.warning("next")
os.write(1, os.read(read_end, 100))
""")
    assert lines == ["", "next"]


def test_a_watched_file_is_reopened_after_it_is_renamed(tmp_path):
    path = tmp_path / "worker.log"
    with closing(WatchedFileHandler(path, encoding="utf-8")) as handler:
        write_line(handler, "first")
        path.rename(tmp_path / "worker.log.1")
        write_line(handler, "sécond")
    assert path.read_text(encoding="utf-8") == "sécond\n"


def test_a_rotating_file_is_opened_on_demand_and_rotated(tmp_path):
    path = tmp_path / "worker.log"
    with closing(RotatingFileHandler(path, maxBytes=10, backupCount=1, delay=True)) as handler:
        write_line(handler, "first")
        write_line(handler, "second")
    assert (path.with_suffix(".log.1").read_text(), path.read_text()) == ("first\n", "second\n")
