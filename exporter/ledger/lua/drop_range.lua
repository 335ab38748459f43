#!lua flags=allow-oom
-- On an operator's command, record the pending part of a time range as a gap.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start
-- ARGV[2]  stop
--
-- Returns the seconds dropped.
--
--include failures
--include lookback
--include gaps
--include integrity

if not load_intact_state() then return 0 end
local dropped_seconds = 0
for _, range in ipairs(remove_seconds(tonumber(ARGV[1]), tonumber(ARGV[2]))) do
  add_gap(range.start, range.stop, range.delay == 0 and 'dropped' or 'dropped before its re-read', true)
  discard_digests(range.start, range.stop)
  dropped_seconds = dropped_seconds + range.stop - range.start
end
clear_resolved_error()
save_state()
return dropped_seconds
