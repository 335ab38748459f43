#!lua flags=allow-oom
-- Delete a temporary feed, finished or not.
--
-- KEYS[1]  the temporary feed's state
--
-- Returns nothing. Writes nothing if the feed is absent or not temporary.
--
--include ranges
--include digests

if not load_state() or not state.is_replay_copy then return end
for _, range in ipairs(remove_seconds(state.start_time, state.watermark)) do delete_digests(range.start, range.stop) end
delete_feed()
