#!lua
-- Move a feed's start_time back, and enqueue the time that this adds.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start_time
--
-- Returns the seconds enqueued: 0 if the feed already covers that time, or is absent.
--
--include ranges
--include gaps
--include integrity

if not load_intact_state() then return 0 end
local start_time = tonumber(ARGV[1])
local added_seconds = extend_start_time(start_time, 'backfill')
for _, interval in ipairs(remove_gaps(start_time, state.watermark, NOT_COVERED)) do
  added_seconds = added_seconds + enqueue_backlog(interval.start, interval.stop, 'backfill')
end
state.backfill_at, state.retention_start = now, 0 -- The licence may have changed.
save_state()
return added_seconds
