#!lua flags=allow-oom
-- On an operator's command, accept a feed's gaps and its abnormal silence.
--
-- KEYS[1]  the feed's state
--
-- Returns the number of gaps acknowledged, and 1 if the feed had an abnormal silence or else 0.
--
--include state
--include gaps

if not load_state() then return {0, 0} end
local gap_count, had_silence = 0, state.silence_start and 1 or 0
for _, gap in ipairs(find_gaps(0, '+inf')) do
  if not gap.is_acknowledged then
    delete_gap(gap)
    gap.is_acknowledged, gap_count = true, gap_count + 1
    save_gap(gap.start, gap.stop, gap)
  end
end
-- The baseline stays, so that it learns the length of this silence when records resume.
if state.silence_start then state.silence_start, state.activity.is_acknowledged = nil, true end
save_state()
return {gap_count, had_silence}
