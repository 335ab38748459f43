"""Which edits of the config file a worker applies, refuses, or leaves to a restart."""

import os
import time

import pytest

from exporter.emulator.local import wait_until
from exporter.ledger.reload_reports import ReloadReport
from exporter.pipeline.feeds import build_feeds
from exporter.pipeline.reloader import SHORTENED_FILE_SECONDS, ConfigReloader
from exporter.pipeline.runtime import Runtime
from exporter.settings import load_settings
from exporter.settings.reload import load_address_settings

REDIS_URL = "redis://ledger.invalid:6379/0"
HEAD = f"redis_url: {REDIS_URL}\nclient_id: app\nclient_secret: hush\n"
TENANTS = "tenants:\n- {name: a, tenant: a.example}\n- name: b\n  tenant: b.example\n"
FIRST_OUTPUT = "outputs:\n- {name: one, type: file, path: /one}\n"
SECOND_OUTPUT = "- name: two\n  type: file\n  path: /two\n  format: raw\n"
CONTENT = HEAD + TENANTS + FIRST_OUTPUT + SECOND_OUTPUT


def validate_feeds(settings):
    return not build_feeds(settings)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config.yaml"


@pytest.fixture
def create_reloader(path):
    def create_with_content(content=CONTENT, **flags):
        path.write_text(content)
        flags["app_config"] = path
        return ConfigReloader(Runtime(load_settings(flags)), flags, validate_feeds)

    return create_with_content


def reload_now(reloader):
    reloader.request_reload()
    return reloader.poll_file()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no settings"),
        ("# Only a comment.\n", "has no settings"),
        (CONTENT + "timelag: [\n", "not valid YAML"),
        (CONTENT + "timelag: soon\n", "timelag ('soon'"),
        (CONTENT + "sources: signin\n", "signins"),
        (CONTENT.replace("client_secret: hush\n", ""), "client_secret is not set"),
        (HEAD + "tenants: [{name: a, client_secret: Q8,hush~7}]\n", "unknown key (hidden"),
        (HEAD + TENANTS, "also set queue_type"),
    ],
)
def test_broken_edit_is_refused_until_it_is_reverted(create_reloader, path, content, message):
    reloader = create_reloader()
    path.write_text(content)
    assert reload_now(reloader) is None
    assert message in reloader.report.error
    path.write_text(CONTENT)
    assert reload_now(reloader) is None
    assert reloader.report == ReloadReport()


@pytest.mark.parametrize("create_file", [lambda path: None, os.mkfifo, os.mkdir])
def test_missing_or_special_file_is_refused(create_reloader, path, create_file):
    reloader = create_reloader()
    path.unlink()
    create_file(path)
    assert reload_now(reloader) is None
    assert str(path) in reloader.report.error


def test_no_truncation_within_a_line_is_applied(create_reloader, path):
    reloader = create_reloader()
    for length in range(1, len(CONTENT)):
        if "\n" in CONTENT[length - 1 : length + 1]:
            continue
        path.write_text(CONTENT[:length])
        assert reload_now(reloader) is None, CONTENT[:length]
        assert reloader.report.error
        assert "hush" not in reloader.report.error


def test_truncation_within_a_line_is_refused_after_another_change_too(create_reloader, path):
    reloader = create_reloader()
    path.write_text(f"lease: 9\n{CONTENT}".partition("wo\n  format")[0])
    assert reload_now(reloader) is None
    assert "within a line" in reloader.report.error


def test_a_file_that_is_shortened_in_place_is_applied_later_than_a_renamed_one(
    create_reloader, path
):
    content = CONTENT.removesuffix(SECOND_OUTPUT)
    in_place_reloader = create_reloader()
    path.write_text(content)
    edited_at = time.monotonic()
    assert len(wait_until(in_place_reloader.poll_file).settings.outputs) == 1
    assert time.monotonic() - edited_at >= SHORTENED_FILE_SECONDS

    reloader = create_reloader()
    path.with_suffix(".new").write_text(content)
    path.with_suffix(".new").rename(path)
    assert len(wait_until(reloader.poll_file, SHORTENED_FILE_SECONDS - 1).settings.outputs) == 1


def test_setting_that_needs_a_restart_keeps_its_value_and_the_others_apply(create_reloader, path):
    reloader = create_reloader()
    path.write_text(CONTENT.replace("6379", "6380") + "key_prefix: 'new:'\nlease: 9\n")
    runtime = reload_now(reloader)
    assert (str(runtime.settings.redis_url), runtime.settings.lease) == (REDIS_URL, 9)
    assert runtime.feeds[0].config.queue.key == "ms_graph_exporter:a"
    assert set(reloader.report.restart_settings) == {"redis_url", "key_prefix"}


def test_flags_and_variables_keep_their_precedence(create_reloader, path, monkeypatch):
    monkeypatch.setenv("GRAPH_LEASE", "1")
    monkeypatch.setenv("GRAPH_TIMELAG", "1")
    monkeypatch.setenv("GRAPH_STREAMS", "1")
    reloader = create_reloader(f"lease: 3\nstreams: 3\n{CONTENT}", lease="2", timelag="2")
    path.write_text(f"timelag: 3\n{CONTENT}")
    settings = reload_now(reloader).settings
    assert (settings.timelag, settings.lease, settings.streams) == (3, 2, 1)


def test_edit_is_read_only_once_it_is_stable(create_reloader, path):
    reloader = create_reloader()
    path.write_text(f"{CONTENT}lease: 1\n")
    assert reloader.poll_file() is None
    path.write_text(f"{CONTENT}lease: 12\n")
    assert wait_until(reloader.poll_file).settings.lease == 12


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_from_windows_may_lose_its_last_lines(create_reloader, path, encoding):
    reloader = create_reloader()
    for content, output_count in ((f"{CONTENT}lease: 9\n", 2), (HEAD + TENANTS + FIRST_OUTPUT, 1)):
        path.write_text(content, encoding, newline="\r\n")
        assert len(reload_now(reloader).settings.outputs) == output_count


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_address_is_read_from_a_broken_file(path, encoding):
    path.write_text(f"key_prefix: 'one:'\nsources: [\n{CONTENT}", encoding)
    settings = load_address_settings({"app_config": path, "lease": "invalid"})
    assert (str(settings.redis_url), settings.key_prefix) == (REDIS_URL, "one:")
