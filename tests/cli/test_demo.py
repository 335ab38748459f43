"""`graph-exporter demo` audits its records, and cleans up however it ends."""

import json
import re
import signal
from contextlib import ExitStack

import psutil
import pytest

from exporter.emulator.local import ChildProcess, wait_until
from tests.cli.support import PROGRAM


class DemoProcess(ChildProcess):
    """Has its own temporary directory, and records each descendant process that it lists."""

    def __init__(self, directory, *arguments, **variables):
        self.temporary_directory = directory / "temporary"
        self.temporary_directory.mkdir()
        environment = {"TMPDIR": str(self.temporary_directory)} | variables
        super().__init__([PROGRAM, "demo", *arguments], directory / "demo.log", environment)
        self.descendants = set()

    def list_children(self):
        if not self.is_alive:
            return []
        children = psutil.Process(self.process.pid).children(recursive=True)
        self.descendants.update(children)
        return children

    def wait_for_celery(self):
        wait_until(lambda: "Started a Celery" in self.output, 60, "the demo's worker and beat")
        return self.list_children()

    def wait_for_exit(self, timeout=90):
        """Return the exit code, after asserting that no process or file is left."""
        wait_until(lambda: not (self.list_children() or self.is_alive), timeout, "the demo to end")
        assert not [process for process in self.descendants if process.is_running()]
        assert not list(self.temporary_directory.iterdir())
        assert "Traceback" not in self.output
        return self.process.returncode

    def __exit__(self, *_):
        if self.is_alive:
            self.stop_process(30)


@pytest.fixture
def demo_factory(tmp_path):
    with ExitStack() as exit_stack:
        yield lambda *arguments, **variables: exit_stack.enter_context(
            DemoProcess(tmp_path, *arguments, **variables)
        )


def test_demo_delivers_every_record_and_ignores_user_settings(demo_factory):
    variables = {"GRAPH_TIMELAG": "soon", "GRAPH_ENV": "nowhere", "CELERY_BROKER_URL": "redis://"}
    demo = demo_factory("--duration", "1", "--json", "--queue_backend", "log", **variables)
    assert demo.wait_for_exit() == 0
    report = json.loads(demo.output[demo.output.index("{") :])
    assert report["ok"]
    assert report["served"] == report["arrived"] > report["late"] > 0
    assert len(demo.descendants) >= 4


def test_demo_fails_when_the_files_differ_from_what_was_served(demo_factory):
    demo = demo_factory("--duration", "1")
    demo.wait_for_celery()
    paths = wait_until(lambda: list(demo.temporary_directory.rglob("*.ndjson")))
    path = max(paths, key=lambda path: path.stat().st_size)
    _, *lines = path.read_bytes().splitlines()
    path.write_bytes(b"\n".join([*lines, lines[0], b'{"id": "foreign"}']))
    assert demo.wait_for_exit() == 1
    assert "1 missing, 1 repeated, 1 unexpected" in demo.output
    assert re.search(r"/signins +[\d,]+ +provisional", demo.output)
    assert re.search(r"/m365_exchange +[\d,]+ +provisional", demo.output)


@pytest.mark.parametrize(
    ("signal_number", "child_count"),
    [(signal.SIGTERM, 1), (signal.SIGINT, 2), (signal.SIGHUP, 3), (signal.SIGINT, 4)],
)
def test_demo_cleans_up_after_signals_at_each_stage_and_during_cleanup(
    demo_factory, signal_number, child_count
):
    demo = demo_factory("--duration", "5m")
    wait_until(lambda: len(demo.list_children()) >= child_count)
    wait_until(lambda: demo.send_group_signal(signal_number) or not demo.list_children())
    assert demo.wait_for_exit(30) != 0


@pytest.mark.parametrize(("argument", "name"), [("worker", "worker"), ("--child", "emulator")])
def test_demo_fails_immediately_when_one_of_its_processes_dies(demo_factory, argument, name):
    demo = demo_factory("--duration", "5m")
    [process] = [child for child in demo.wait_for_celery() if argument in child.cmdline()]
    process.kill()
    assert demo.wait_for_exit(15) == 1
    assert re.search(f"Error: the demo.*{name}", demo.output)


def test_demo_names_the_package_to_install_without_redis(demo_factory, tmp_path):
    demo = demo_factory(PATH=str(tmp_path))
    assert demo.wait_for_exit(30) == 1
    assert "redis-server" in demo.output
