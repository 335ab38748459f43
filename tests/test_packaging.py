"""The contents of the wheel, and the example configuration files."""

import re
import subprocess
import sys
import zipfile

import pytest

from exporter.pipeline.feeds import build_feeds
from exporter.settings import load_settings
from tests.support import REPOSITORY_ROOT


def test_the_wheel_has_the_lua_scripts_and_the_emulators_data(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY_ROOT, check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packaged = {name for name in archive.namelist() if ".dist-info/" not in name}
    expected = {
        path.relative_to(REPOSITORY_ROOT).as_posix()
        for path in (REPOSITORY_ROOT / "exporter").rglob("*")
        if path.suffix in {".py", ".lua", ".json", ".typed"}
    }
    assert {"exporter/ledger/lua/shared/state.lua", "exporter/emulator/templates.json"} <= expected
    assert packaged == expected


@pytest.fixture
def example(tmp_path):
    """Loads an example file, with the secrets that it names in a temporary directory."""

    def load_example(name):
        text = (REPOSITORY_ROOT / "config" / name).read_text()
        for secret in re.findall(r"/run/secrets/(\S+)", text):
            (tmp_path / secret).write_text("secret")
        (tmp_path / name).write_text(text.replace("/run/secrets", str(tmp_path)))
        return load_settings({"app_config": tmp_path / name}), text

    return load_example


def test_the_documented_defaults_of_the_example_are_the_defaults(example):
    settings, text = example("example.yaml")
    names = re.findall(r"(?m)^(\w+):", text.partition("The rest are the defaults")[2])
    assert names
    assert [getattr(settings, name) for name in names] == [
        getattr(load_settings({}), n) for n in names
    ]
    assert [feed.config.source_name for feed in build_feeds(settings)] == [
        "signins",
        "directory_audits",
    ]


def test_the_multi_tenant_example_fills_the_keys_that_its_comments_name(example):
    settings, text = example("multi-tenant.yaml")
    documented_keys = " and ".join(re.findall(r"To (.+)\.\n", text)).split(" and ")
    assert [feed.config.queue.key for feed in build_feeds(settings)] == documented_keys
