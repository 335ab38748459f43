#!lua flags=allow-oom
-- Extend a slice's lease while its fetch waits for a response.
--
-- KEYS[1]    the feed's state
-- ARGV[1…4]  as in start_request.lua
--
-- Returns 1, or 0 if the lease is gone.
--
--include leases

local range = load_fetching_range(ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]))
if range then renew_lease(range) end
return range and 1 or 0
