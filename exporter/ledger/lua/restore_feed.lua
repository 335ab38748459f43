#!lua flags=allow-oom
-- Apply what a worker remembers of a lost feed to the feed that replaced it.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  resume_from  the oldest second whose records may not have been consumed
-- ARGV[2]  start_time   of the lost feed
-- ARGV[3]  is_paused    1 or 0
-- ARGV[4]  baseline     from summarize_feed.lua, or empty. Without it, a silence would become final.
--
-- Returns nothing. Writes nothing if the feed is absent.
--
--include ranges
--include integrity

if not load_intact_state() then return end
extend_start_time(tonumber(ARGV[1]))
state.previous_start_time = math.min(state.previous_start_time or math.huge, tonumber(ARGV[2]))
state.is_paused = state.is_paused or ARGV[3] == '1' or nil
if ARGV[4] ~= '' and not state.activity then
  local baseline = decode_json(ARGV[4])
  state.activity, state.silence_start = baseline.activity, baseline.silence_start
  local newest_record_at = math.max(baseline.newest_record_at or 0, get_counter('newest_record_at') or 0)
  if newest_record_at > 0 then set_counter('newest_record_at', newest_record_at) end
end
save_state()
