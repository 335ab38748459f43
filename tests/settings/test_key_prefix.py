"""The syntax of `key_prefix`, and its effect on `redis_url`."""

import pytest

from exporter.settings import SettingsError, load_settings


@pytest.mark.parametrize(
    "key_prefix",
    [
        "a*",
        "a?",
        "[a]",
        "a\\",
        "it's",
        "a b",
        "%d",
        "{}:",
        "{a",
        "a}",
        "{a}{b}",
        "{{a}}",
        "a" * 101,
    ],
)
def test_a_pattern_character_or_a_malformed_tag_is_refused(key_prefix):
    with pytest.raises(SettingsError, match=r"key_prefix .* with at most one hash tag"):
        load_settings({"key_prefix": key_prefix})


@pytest.mark.parametrize(("key_prefix", "hash_tag"), [("a:", None), ("a:{b-1}:c", "b-1")])
def test_the_address_has_the_hash_tag(key_prefix, hash_tag):
    assert load_settings({"key_prefix": key_prefix}).redis_url.hash_tag == hash_tag


@pytest.mark.parametrize("text", ["{graph}", "{graph}:"])
def test_an_unquoted_tag_in_the_file_needs_quotes(tmp_path, text):
    (path := tmp_path / "config.yaml").write_text(f"key_prefix: {text}\n")
    with pytest.raises(SettingsError, match="quote"):
        load_settings({"app_config": path})


def test_several_hosts_need_a_hash_tag():
    flags = {"redis_url": "redis://a:1,b:2/0"}
    with pytest.raises(SettingsError, match=r"has several hosts.*set key_prefix to a hash tag"):
        load_settings(flags)
    assert load_settings(flags | {"key_prefix": "{a}"}).redis_url.hosts == (("a", 1), ("b", 2))
