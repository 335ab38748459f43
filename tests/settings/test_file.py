"""The YAML file's encodings, syntax errors and size limits."""

import pytest

from exporter.settings import SettingsError

CONFIG = "tenant: a.example\nclient_id: app\nclient_secret: hunter2\n"
SIZE_LIMIT_MESSAGE = "at most 100000 values and 5000000 characters"
OVERSIZED_FILES = {
    "file size": ("# " + "x" * 10**6, "at most 1 MB"),
    "aliased text": (
        f"tenant: &a {'x' * 500_000}\nsources: [{'*a,' * 90_000}]",
        SIZE_LIMIT_MESSAGE,
    ),
    "nested aliases": (
        "sources:\n- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50)),
        SIZE_LIMIT_MESSAGE,
    ),
    "merge keys": (
        "sources:\n- &a0 {}\n"
        + "".join(f"- &a{n + 1} {{<<: *a{n}, k{n}: x}}\n" for n in range(2000)),
        SIZE_LIMIT_MESSAGE,
    ),
    "sequence": (f"sources: [{'a,' * 490_000}]", SIZE_LIMIT_MESSAGE),
    "comma list": (f"sources: {'a,' * 490_000}", SIZE_LIMIT_MESSAGE),
    "list length": (f"rereads: {'1,' * 20_000}", "at most 10000 items"),
    "line length": (f"redis_url: redis://{'a' * 20_000}", "at most 10000 characters"),
    "nesting": ("sources:\n" + "- " * 400_000, "at most 20 levels"),
    "directives": ("".join(f"%TAG !{n}! x\n" for n in range(60_000)), "at most 10000 %"),
}


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CONFIG.encode(),
        CONFIG.replace("\n", "\r\n"),
        CONFIG.encode("utf-16"),
        f"---\n{CONFIG}...\n",
        f"{CONFIG}---\n",
    ],
)
def test_encoding_and_document_markers_do_not_change_the_settings(config_loader, content):
    assert config_loader(content).raw_settings.keys() == config_loader(CONFIG).raw_settings.keys()
    assert config_loader(content).client_secret == "hunter2"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CONFIG + "timelagg: 5",
            r"config.yaml line 4: unknown setting 'timelagg'; did you mean timelag\?",
        ),
        (CONFIG + "tenant: b", "config.yaml line 4: 'tenant' is already set on line 1"),
        (CONFIG + "sources:\n\t- signins", "config.yaml line 5: .* spaces, not tabs"),
        (CONFIG + "---\nstreams: 1", "line 5: expected one YAML document"),
        ("tenant: a\nclient_secret:hunter2\nclient_id: b", "line 2: not valid YAML"),
        ("client_secret: 'hunter2\n\ntenant: a", "line 1: not valid YAML"),
        ("client_secret: *hunter2", r"line 1: .* quote a value that starts with \*"),
        ("client_secret: !hunter2", "line 1: quote a value"),
        ("client_secret: !env hunter2", "line 1: quote a value"),
        ("{client_secret hunter2}", "unknown setting 'client_secret'"),
        ("sources: &a [*a]", "an alias must follow its anchor's value"),
        ("tenant: é".encode("latin-1"), "save it as UTF-8"),
        *(pytest.param(*case, id=name) for name, case in OVERSIZED_FILES.items()),
    ],
)
def test_invalid_file_gets_one_line_without_the_secret(config_loader, content, message):
    with pytest.raises(SettingsError, match=message) as caught:
        config_loader(content)
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_thousand_tenants_with_merge_keys_are_within_the_limits(config_loader):
    template = "- &first {name: t0, tenant: t0, cloud: usgov, sources: [signins, alerts]}\n"
    entries = "".join(f"- {{<<: *first, name: t{n}, tenant: t{n}}}\n" for n in range(1, 1000))
    tenants = config_loader(f"tenants:\n{template}{entries}").tenants
    assert len(tenants) == 1000
    assert tenants[-1] == tenants[0] | {"name": "t999", "tenant": "t999"}
