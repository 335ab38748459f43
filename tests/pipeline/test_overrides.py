"""A worker without a tenant overrides only the settings that it was given."""

import pytest
from msgspec.structs import replace

from exporter.pipeline.feeds import build_feeds
from exporter.pipeline.overrides import override_config
from exporter.settings import load_settings

FETCH_SETTINGS = {
    "tenant": "a.example",
    "client_id": "app",
    "client_secret": "secret",
    "sources": "alerts",
    "queue_key": "graph",
    "queue_type": "stream",
    "max_queue_length": "off",
    "consumer_timeout": "5",
    "timelag": "7",
    "streams": "3",
}


def build_config(**overrides):
    return build_feeds(load_settings(FETCH_SETTINGS | overrides))[0].config


@pytest.mark.parametrize("queue_backend", ["redis", "log"])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"queue_key": "siem"},
        {"queue_backend": "log"},
        {"max_queue_length": "10", "consumer_timeout": "off"},
        {"timelag": "0", "stream_frame": "30"},
    ],
)
def test_the_result_is_the_config_of_the_merged_settings(queue_backend, given):
    config = build_config(queue_backend=queue_backend)
    expected = build_config(**{"queue_backend": queue_backend} | given)
    assert override_config(config, load_settings(given)) == expected


@pytest.mark.parametrize(
    ("queue_backend", "given", "expected_type"),
    [
        ("redis", {"queue_type": "list"}, "list"),
        ("redis", {"queue_backend": "redis"}, "stream"),
        ("log", {"queue_backend": "redis"}, "list"),
    ],
)
def test_the_queue_type_is_inherited_unless_it_is_given(queue_backend, given, expected_type):
    config = override_config(build_config(queue_backend=queue_backend), load_settings(given))
    assert config.queue.type == expected_type


def test_a_key_that_does_not_derive_from_the_top_level_queue_key_is_kept():
    config = build_config()
    config = replace(config, queue=replace(config.queue, key="case42", key_suffix=None))
    assert override_config(config, load_settings({"queue_key": "siem"})) == config
