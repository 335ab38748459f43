import re
from importlib.resources import files

from exporter.ledger.scripts import ScriptRunner
from tests.support import KEY_SPACE

MAX_LOCAL_COUNT = 180
"""Lua's limit is 200."""


def test_each_script_compiles_with_room_for_more_locals(shared_redis):
    scripts = ScriptRunner(shared_redis, KEY_SPACE)
    for path in (files("exporter.ledger") / "lua").iterdir():
        if path.name.endswith(".lua"):
            source = scripts.get_script(path.name.removesuffix(".lua")).script
            shared_redis.script_load(source)
            declarations = re.findall(r"(?m)^local (function|[\w, ]+)", source)
            assert sum(names.count(",") + 1 for names in declarations) < MAX_LOCAL_COUNT, path.name
