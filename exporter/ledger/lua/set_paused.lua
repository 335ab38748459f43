#!lua flags=allow-oom
-- Stop or restart a feed's claims. Leased slices finish.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  is_paused  1 or 0
--
-- Returns 1; or 0 (nothing written) if the feed was so already or is absent.
--
--include state

local is_paused = ARGV[1] == '1' or nil
if not load_state() or state.is_paused == is_paused then return 0 end
state.is_paused = is_paused
set_counter('progress_at', now)
save_state()
return 1
