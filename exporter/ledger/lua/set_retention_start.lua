#!lua
-- Release a lease because the source retains nothing before a second. The next claim records the gap.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start            the slice's id
-- ARGV[2]  token            fencing token from the claim
-- ARGV[3]  retention_start
--
-- Returns nothing. Writes nothing if the lease is gone.
--
--include leases

local range = load_leased_range(ARGV[1], ARGV[2])
if not range or not try_load_intact_state() then return end
release_lease(range)
state.retention_start = math.max(state.retention_start, math.min(tonumber(ARGV[3]), now))
save_state()
