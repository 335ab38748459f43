"""Precedence, defaults, quoted variables and credential files."""

from pathlib import Path

import pytest

from exporter.settings import DECLARATIONS, SettingsError, get_profile, load_settings
from exporter.settings.declarations import CREDENTIAL_FILE_SETTINGS
from exporter.settings.reference import render_table

PROJECT_DIRECTORY = Path(__file__).parents[2]


def get_values(settings):
    return {name: getattr(settings, name) for name in DECLARATIONS}


def test_file_overrides_flag_which_overrides_variable(config_loader, monkeypatch, caplog):
    for name in ("TIMELAG", "STREAMS", "LEASE", "PAGE_SIZE", "NO_SUCH_SETTING"):
        monkeypatch.setenv(f"GRAPH_{name}", "1")
    settings = config_loader("timelag: 3\npage_size:\n", timelag="2", streams="2", lease="")
    assert (settings.timelag, settings.streams, settings.lease, settings.page_size) == (3, 2, 1, 1)
    assert settings.get_value_source("streams") == "--streams"
    assert settings.get_value_source("lease") == "GRAPH_LEASE"
    assert "config.yaml line 1 overrides the flag --timelag" in caplog.text


def test_defaults_reread_for_two_days_and_detect_a_stalled_consumer():
    settings = load_settings({})
    assert settings.rereads == (300, 900, 2700, 2 * 3600, 8 * 3600, 24 * 3600, 48 * 3600)
    assert settings.consumer_timeout == 900
    assert settings.start_from is None


@pytest.mark.parametrize("quote", ['"', "'"])
def test_quoted_variables_equal_unquoted_ones(monkeypatch, tmp_path, quote):
    (tmp_path / "config.yaml").write_text("streams: 7")
    variables = {
        "ENV": "production",
        "APP_CONFIG": tmp_path / "config.yaml",
        "TENANT": "a.example",
        "CLIENT_ID": "app",
        "CLIENT_SECRET": "a~b#c",
        "CLIENT_SECRET_FILE": tmp_path / "config.yaml",
        "SOURCES": "signins, alerts",
        "QUEUE_KEY": "siem",
        "REREADS": "off",
        "REDIS_URL": "redis://:hunter2@host/1",
        "PAGE_SIZE": "",
    }

    def load_with_delimiter(delimiter):
        for name, value in variables.items():
            monkeypatch.setenv(f"GRAPH_{name}", f"{delimiter}{value}{delimiter}")
        return get_profile(), get_values(load_settings({}))

    assert load_with_delimiter(quote) == load_with_delimiter("")


def test_quotes_are_removed_from_list_items_and_flags(monkeypatch):
    monkeypatch.setenv("GRAPH_SOURCES", '"signins", "alerts"')
    settings = load_settings({"queue_key": '"siem"'})
    assert settings.sources == ({"name": "signins"}, {"name": "alerts"})
    assert settings.queue_key == "siem"


@pytest.mark.parametrize("value", ['"siem', "siem'", '"siem" # comment', "'\"siem\"'", "“siem”"])
def test_error_shows_quotes_that_cannot_be_removed(monkeypatch, value):
    monkeypatch.setenv("GRAPH_QUEUE_KEY", value)
    with pytest.raises(SettingsError, match=r"siem.* from GRAPH_QUEUE_KEY.* with a quote"):
        load_settings({})


@pytest.mark.parametrize("name", ["CLIENT_SECRET", "CLIENT_SECRET_FILE", "REDIS_URL"])
def test_unmatched_quote_in_a_secret_is_reported_without_the_secret(monkeypatch, name):
    monkeypatch.setenv(f"GRAPH_{name}", '"hunter2')
    with pytest.raises(SettingsError, match="must not start or end with a quote") as caught:
        load_settings({})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", CREDENTIAL_FILE_SETTINGS)
def test_missing_credential_file_is_refused_only_without_tenants(config_loader, tmp_path, name):
    path = tmp_path / "hunter2"
    with pytest.raises(SettingsError, match=f"{name} .* must be a file that can be read") as caught:
        config_loader(f"{name}: {path}")
    assert "hunter2" not in str(caught.value)

    settings = config_loader(f"{name}: {path}\ntenants: [{{name: b, tenant: b, {name}: {path}}}]")
    assert getattr(settings, name) == settings.tenants[0][name] == path


def test_example_config_shows_the_real_defaults(config_loader):
    example = (PROJECT_DIRECTORY / "config" / "example.yaml").read_text()
    settings = config_loader(example.split("# The rest are the defaults.")[1])
    assert get_values(settings) | {"app_config": None} == get_values(load_settings({}))


def test_docs_table_matches_the_declarations():
    page = (PROJECT_DIRECTORY / "docs" / "settings.rst").read_text()
    assert render_table() in page, "paste in: python -m exporter.settings.reference"
