import json
import subprocess
import sys

import pytest

from exporter.ledger.subscription_models import FeedLabel
from exporter.pipeline.output_selection import OutputSelector
from exporter.settings import SettingsError
from exporter.settings.outputs import validate_output_filters

FILE_OUTPUT = "outputs: [{name: a, type: file, path: /var/log/graph}]\n"
OUTPUTS_WITH_SECRETS = """
outputs:
  - {name: a, type: http, url: "https://h/p?k=hunter2", token: hunter2, headers: {X-Key: hunter2}}
  - {name: b, type: splunk_hec, url: "https://h", token_file: hunter2}
  - {name: c, type: elasticsearch, url: "https://h", api_key: hunter2}
  - {name: d, type: elasticsearch, url: "https://h", username: u, password: hunter2}
"""


def test_outputs_make_the_queue_a_stream(config_loader):
    assert config_loader(FILE_OUTPUT).queue_type == "stream"
    assert config_loader("outputs: []").queue_type == "list"


@pytest.mark.parametrize("line", ["queue_type: list", "queue_backend: log"])
def test_outputs_refuse_another_queue(config_loader, line):
    with pytest.raises(SettingsError, match=r"line 2\) must be \w+ with outputs"):
        config_loader(FILE_OUTPUT + line)


def test_format_defaults_by_type(config_loader):
    formats = [output.format for output in config_loader(OUTPUTS_WITH_SECRETS).outputs]
    assert formats == ["envelope", "raw", "envelope", "envelope"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("path: /x", "without a type"),
        ("type: kafka", "type must be one of file, http"),
        ("type: file", "without a path"),
        ("type: file, path: /x, token: hunter2", "unknown key 'token'"),
        ("type: file, path: /x, formt: raw", "did you mean format"),
        ("type: file, path: /x, tenants: []", "at least one name"),
        ("type: file, path: /x}, {name: a, type: file, path: /y", "names a twice"),
        ("type: file, path: /x}, {name: b, type: file, path: /x/", "its own path"),
        ("type: http, url: 'https://u:hunter2@h'", "no user name or password"),
        ("type: http, url: 'https://h:99999'", "must be a URL"),
        ('type: http, url: "https://h", headers: {A: "hunter2\\nB: c"}', "one line"),
        ("type: http, url: 'https://h', headers: {Content-Length: 1}", "must not set"),
        ("type: http, url: 'https://h', token: hunter2, token_file: /x", "keep one"),
        ("type: splunk_hec, url: 'https://h'", "without a token or token_file"),
        ("type: splunk_hec, url: 'https://h/services/collector', token: hunter2", "origin"),
        ("type: elasticsearch, url: 'https://h', username: u", "set both"),
        ("type: elasticsearch, url: 'https://h', index: Logs", "lower-case"),
        ("type: elasticsearch, url: 'https://h', index: 'a-{tenant.__class__}'", "may hold"),
        ("type: s3, bucket: 's3://b'", "bucket name"),
        ("type: s3, bucket: b, prefix: '{year}'", "may hold"),
    ],
)
def test_invalid_output_is_named_without_its_secret(config_loader, keys, expected):
    with pytest.raises(SettingsError, match=expected) as caught:
        config_loader(f"outputs: [{{name: a, {keys}}}]")
    assert "hunter2" not in str(caught.value)


def test_filters_select_by_tenant_name_or_id(config_loader):
    keys = "name: a, type: file, path: /x, tenants: [one, Two.example], sources: alerts"
    outputs = config_loader(f"outputs: [{{{keys}}}]").outputs
    list_output_names = OutputSelector(outputs).list_output_names
    assert list_output_names(FeedLabel("one", "one.example", "alerts")) == ["a"]
    assert list_output_names(FeedLabel("two", "two.example", "alerts")) == ["a"]
    assert not list_output_names(FeedLabel("one", "one.example", "signins"))
    assert not list_output_names(FeedLabel("three", "three.example", "alerts"))
    validate_output_filters(outputs, {"one", "two.example"}, {"alerts"})
    with pytest.raises(ValueError, match=r"sources names 'alerts'.*did you mean alert\?"):
        validate_output_filters(outputs, {"one", "two.example"}, {"alert"})


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_config_command_and_repr_mask_every_secret(config_loader, flags):
    settings = config_loader(OUTPUTS_WITH_SECRETS)
    program = "from exporter.cli import main; main()"
    command = [sys.executable, "-c", program, "config", "--app_config", settings.app_config, *flags]
    text = subprocess.check_output(command, text=True)
    assert "hunter2" not in text + repr(settings.outputs)
    assert "***" in text
    if flags:
        assert json.loads(text)["settings"]["outputs"]["value"][1]["token_file"] == "***"
