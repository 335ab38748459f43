#!lua
-- End the back-off of a feed, and of one or all of its failed ranges.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start  a range's id, or empty for all
--
-- Returns the number of ranges that are due again.
--
--include ranges

if not load_state() then return 0 end
local retried_count = 0
for _, id in ipairs(ARGV[1] ~= '' and {ARGV[1]} or redis.call('ZRANGE', get_feed_key('index:failed'), 0, -1)) do
  local range = load_range(id)
  if range and range.error and not range.lease then
    range.retry_at_ms = nil
    save_range(range)
    retried_count = retried_count + 1
  end
end
state.retry_at_ms = nil
save_state()
return retried_count
