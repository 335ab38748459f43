"""Descriptions of errors that a real server returns."""

import pytest
import redis

from exporter.redis.errors import (
    describe_redis_error,
    describe_wrong_type,
    is_access_refused,
    is_out_of_memory,
)


def capture_error(function, *args):
    with pytest.raises(redis.RedisError) as caught:
        function(*args)
    return caught.value


def test_wrong_type_in_a_pipeline_gets_no_remedy_and_shows_no_record(client):
    client.set("key", "text")
    error = capture_error(client.pipeline().rpush("key", "private record").execute)
    assert describe_redis_error(error) == (
        "Redis returned an error: WRONGTYPE Operation against a key holding the wrong kind of value"
    )


def test_wrong_queue_type_remedy_keeps_the_unread_records():
    message = describe_wrong_type("siem", "list", "stream")
    assert "siem has the type list in Redis, but queue_type is stream; drain it" in message
    assert "delete" not in message


def test_out_of_memory_is_identified_by_its_code_and_not_by_its_text(client):
    assert not is_out_of_memory(capture_error(client.config_set, "maxmemory", "invalid"))
    client.config_set("maxmemory", 1)
    assert is_out_of_memory(capture_error(client.eval, "redis.call('SET', 'key', 1)", 0))


def test_acl_denial_gets_the_acl_remedy_inside_and_outside_a_script(client):
    client.execute_command("ACL SETUSER default -get")
    command_error = capture_error(client.get, "key")
    script_error = capture_error(client.eval, "redis.call('GET', 'key')", 0)
    assert is_access_refused(command_error)
    for error in (command_error, script_error):
        assert describe_redis_error(error).endswith("the ACL rules in docs/redis.rst")


def test_newer_ledger_format_is_an_access_refusal(client):
    error = capture_error(client.eval, "return redis.error_reply('FORMAT upgrade first')", 0)
    assert is_access_refused(error)
    assert describe_redis_error(error) == "upgrade first"
