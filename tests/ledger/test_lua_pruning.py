"""Unused functions do not count towards Lua's limit of local variables."""

from exporter.ledger.lua_pruning import remove_unused_functions

SOURCE = """local function get_inner()
  return 1
end
-- Nothing calls get_outer.
local function get_outer()
  if true then

    return get_inner()
  end
end
local function get_inline() return 3 end
local function get_used(value)
  return value
end
return get_used(get_inline())"""


def test_unused_functions_and_their_callees_are_blanked_in_place():
    lines = remove_unused_functions(SOURCE).split("\n")
    assert lines[:10] == [*[""] * 3, "-- Nothing calls get_outer.", *[""] * 6]
    assert lines[10:] == SOURCE.split("\n")[10:]
