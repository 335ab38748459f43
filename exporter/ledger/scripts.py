"""Loads the Lua scripts and runs them, alone or pipelined."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import redis
from redis.commands.core import Script
from redis.exceptions import NoScriptError

from exporter.ledger.keys import KeySpace
from exporter.ledger.lua_pruning import remove_unused_functions
from exporter.redis.connection import create_client
from exporter.settings import Settings

type Argument = str | bytes | memoryview | float | None
"""None is sent as an empty string."""
type Call = tuple[list[str], Sequence[Argument]]
"""A script's KEYS and ARGV."""

MAX_UNCHECKED_CALLS = 1000
"""Above this, loading the script first costs less than sending all calls twice."""


@cache
def read_script(name: str) -> str:
    """Return lua/`name`.lua with each `--include NAME` replaced, once, by lua/shared/NAME.lua."""
    included_names = set()

    def expand_file(path: str) -> str:
        text = (files(__package__) / "lua" / f"{path}.lua").read_text(encoding="utf-8")
        return re.sub(r"(?m)^--include (\w+)$", expand_include, text)

    def expand_include(line: re.Match[str]) -> str:
        if line[1] in included_names:
            return ""
        included_names.add(line[1])
        return expand_file(f"shared/{line[1]}")

    return expand_file(name)


class ScriptRunner:
    """The connection to the ledger that its typed clients share."""

    def __init__(self, client: redis.Redis, keys: KeySpace, *, allow_oom: bool = False) -> None:
        """With `allow_oom`, Redis runs every script even at `maxmemory`."""
        self.redis = client
        self.keys = keys
        self.allow_oom = allow_oom
        self._scripts: dict[tuple[str, str], Script] = {}

    def get_script(self, name: str, extension: str = "") -> Script:
        """`extension` is Lua source that replaces the script's `--extension` line."""
        if (name, extension) not in self._scripts:
            shebang, _, body = read_script(name).partition("\n")
            if self.allow_oom and shebang == "#!lua":
                shebang += " flags=allow-oom"
            body = remove_unused_functions(body.replace("\n--extension\n", f"\n{extension}\n"))
            source = f"{shebang}\n{self.keys.build_lua_preamble()} {body}"
            self._scripts[name, extension] = self.redis.register_script(source)
        return self._scripts[name, extension]

    def run_script(self, name: str, keys: list[str], *arguments: Argument) -> Any:
        return self.get_script(name)(keys + self.keys.guard_keys, _encode_arguments(arguments))

    def run_on_feed(self, name: str, feed_id: str, *arguments: Argument) -> Any:
        return self.run_script(name, [self.keys.get_feed_key(feed_id)], *arguments)

    def queue_script(self, pipeline: redis.Redis, script: Script, call: Call) -> None:
        """Add a call to `pipeline`, without the SCRIPT EXISTS round trip that redis-py adds."""
        keys, arguments = call[0] + self.keys.guard_keys, call[1]
        pipeline.evalsha(script.sha, len(keys), *keys, *_encode_arguments(arguments))

    def run_pipelined(self, script: Script, calls: Sequence[Call]) -> list[Any]:
        """Run `script` once per call in one round trip. A failed call yields its exception."""
        if len(calls) > MAX_UNCHECKED_CALLS:
            self.redis.script_load(script.script)
        replies = self._execute_calls(script, calls)
        if unloaded := [i for i, reply in enumerate(replies) if isinstance(reply, NoScriptError)]:
            self.redis.script_load(script.script)
            retried = self._execute_calls(script, [calls[index] for index in unloaded])
            for index, reply in zip(unloaded, retried, strict=True):
                replies[index] = reply
        return replies

    def _execute_calls(self, script: Script, calls: Sequence[Call]) -> list[Any]:
        pipeline = self.redis.pipeline(transaction=False)
        for call in calls:
            self.queue_script(pipeline, script, call)
        return list(pipeline.execute(raise_on_error=False))

    def run_on_feeds(self, name: str, feed_ids: Iterable[str], *arguments: Argument) -> list[Any]:
        """Run a script on each feed in one round trip. Raises the first error, after all ran."""
        calls = [([self.keys.get_feed_key(feed_id)], arguments) for feed_id in feed_ids]
        return raise_first_error(self.run_pipelined(self.get_script(name), calls))

    def run_isolated(
        self,
        name: str,
        arguments_by_feed: dict[str, Sequence[Argument]],
        *,
        repair_on_error: bool = False,
    ) -> tuple[dict[str, Any], list[str]]:
        """Run a script on each feed in one round trip, so that one damaged feed stops no other.

        Returns the replies by feed id, and the ids of the feeds on whose data the script failed.
        Raises an error that is not specific to a feed, such as OOM. With `repair_on_error`, a
        feed that passed its integrity check and then failed the script is marked for repair.
        """
        calls = [
            ([self.keys.get_feed_key(feed_id)], arguments)
            for feed_id, arguments in arguments_by_feed.items()
        ]
        results = self.run_pipelined(self.get_script(name), calls)
        replies = dict(zip(arguments_by_feed, results, strict=True))
        damaged_ids = [feed_id for feed_id, reply in replies.items() if _is_data_error(reply)]
        if repair_on_error:
            self._request_repair(
                key for key in damaged_ids if not str(replies[key]).startswith("DAMAGED")
            )
        for feed_id in damaged_ids:
            del replies[feed_id]
        raise_first_error(list(replies.values()))
        return replies, damaged_ids

    def _request_repair(self, feed_ids: Iterable[str]) -> None:
        """Fail these feeds' integrity check, which does not read the values inside their keys."""
        pipeline = self.redis.pipeline(transaction=False)
        for feed_id in feed_ids:
            pipeline.hdel(self.keys.get_feed_key(feed_id, "counters"), "is_intact")
        pipeline.execute(raise_on_error=False)  # A key of another type fails the check anyway.

    def list_feed_ids(self) -> list[str]:
        members: Any = self.redis.smembers(self.keys.get_global_key("feeds"))
        return sorted(member.decode() for member in members)

    def count_feeds(self) -> int:
        return int(self.redis.scard(self.keys.get_global_key("feeds")))

    def get_time(self) -> int:
        """Return the epoch second on Redis's clock."""
        return int(self.redis.time()[0])


def create_script_runner(settings: Settings) -> ScriptRunner:
    """Return a runner for the deployment of `settings`. Its client connects on first use."""
    return ScriptRunner(create_client(settings.redis_url), KeySpace(settings.key_prefix))


def raise_first_error(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


def _is_data_error(reply: object) -> bool:
    """Return whether a script failed on a key of the wrong type or on a malformed value."""
    return isinstance(reply, redis.ResponseError) and bool(
        re.match(r"WRONGTYPE|DAMAGED|user_script:|hash value is not", str(reply))
    )


def _encode_arguments(arguments: Iterable[Argument]) -> list[str | bytes | memoryview | float]:
    return ["" if argument is None else argument for argument in arguments]
