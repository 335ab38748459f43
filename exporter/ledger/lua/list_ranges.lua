#!lua flags=no-writes
-- Read a page of a feed's pending ranges, in the order of an index.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  index_name
-- ARGV[2]  offset
-- ARGV[3]  limit       at most 1000
--
-- Returns a JSON list of PendingRange.
--
--include ranges

local rows = {}
for _, id in ipairs(redis.call('ZRANGE', get_feed_key(ARGV[1]), ARGV[2], ARGV[2] + ARGV[3] - 1)) do
  local range = load_range(id)
  if range then
    range.due_at_ms = get_due_at_ms(range)
    rows[#rows + 1] = cjson.encode(range)
  end
end
return '[' .. table.concat(rows, ',') .. ']'
