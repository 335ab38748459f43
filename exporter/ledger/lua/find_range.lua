#!lua flags=no-writes
-- Read the pending range that contains a second.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  second
--
-- Returns a PendingRange as JSON, or nil if that second is not pending.
--
--include ranges

local range = find_ranges(tonumber(ARGV[1]), ARGV[1] + 1)[1]
if not range then return nil end
range.due_at_ms = get_due_at_ms(range)
return cjson.encode(range)
