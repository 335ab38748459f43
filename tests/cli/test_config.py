"""`graph-exporter config`."""

import json

import pytest

from tests.cli.support import run_program


def test_config_shows_each_value_source_without_credentials(tmp_path):
    (path := tmp_path / "config.yaml").write_text("timelag: 5m\nqueue_key: '[red]x'\n")
    arguments = "config", "--app-config", str(path), "--timelag", "1", "--streams", "3"
    result = run_program(*arguments, "--json", GRAPH_STREAMS="4", GRAPH_LEASE="7")
    settings = json.loads(result.stdout)["settings"]
    assert result.returncode == 0
    assert settings["timelag"] == {"value": 300, "origin": f"{path} line 1"}
    assert settings["streams"] == {"value": 3, "origin": "--streams"}
    assert settings["lease"] == {"value": 7, "origin": "GRAPH_LEASE"}
    assert settings["tenant"] == {"value": None, "origin": "default"}
    rows = [line.split() for line in run_program(*arguments).stdout.splitlines()]
    assert ["queue_key", "[red]x", str(path), "line", "2"] in rows


@pytest.mark.parametrize("format_flags", [[], ["--json"]])
def test_config_masks_every_secret(tmp_path, format_flags):
    (path := tmp_path / "config.yaml").write_text(
        "tenants: [{name: contoso, tenant: contoso.com, client_secret: hush1}]\n"
        "redis_url: sentinel://me:hush2@127.0.0.1:1/0?sentinel_password=hush3\n"
    )
    flags = "--app_config", str(path), "--client_secret", "hush4"
    result = run_program("config", *flags, *format_flags)
    assert "contoso.com" in result.stdout
    assert result.stdout.count("***") == 3
    assert "hush" not in result.stdout + result.stderr


@pytest.mark.parametrize("format_flags", [[], ["--json"]])
def test_config_masks_a_credential_path_that_does_not_exist(tmp_path, format_flags):
    (secret_path := tmp_path / "secret").write_text("hush1")
    (path := tmp_path / "config.yaml").write_text(
        "client_certificate: hush2\n"
        "tenants:\n"
        f"- {{name: contoso, tenant: contoso.com, client_secret_file: {secret_path}}}\n"
        "- {name: fabrikam, tenant: fabrikam.com, client_secret_file: hush3}\n"
    )
    result = run_program("config", "--app_config", str(path), *format_flags)
    assert str(secret_path) in result.stdout
    assert "hush" not in result.stdout + result.stderr


def test_config_prints_one_row_per_tenant(tmp_path):
    entries = [f"{{name: c{index}, tenant: c{index}.example}}" for index in range(50)]
    (path := tmp_path / "config.yaml").write_text(f"tenants: [{', '.join(entries)}]\n")
    rows = run_program("config", "--app_config", str(path)).stdout.splitlines()
    assert [row.split("  ")[0] for row in rows if ".example" in row] == ["tenants"] * 50
    assert max(map(len, rows)) < 2 * len(str(path)) + 100
