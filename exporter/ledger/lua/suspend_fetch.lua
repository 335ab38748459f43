#!lua flags=allow-oom
-- Store a fetch's progress with its lease, and free its slot. dispatch_slices.lua resumes it.
--
-- KEYS[1]    the feed's state
-- ARGV[1…4]  as in start_request.lua
-- ARGV[5]    progress  opaque
-- ARGV[6]    delay_ms  the minimum time until it is resumed
--
-- Returns nothing. Writes nothing if the lease is gone.
--
--include leases

local range = load_fetching_range(ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]))
if not range then return end
range.lease.progress, range.lease.resume_at_ms, range.lease.reserved_at_ms = ARGV[5], now_ms + ARGV[6], nil
renew_lease(range)
request_resume(range.lease)
