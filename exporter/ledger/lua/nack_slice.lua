#!lua flags=allow-oom
-- End a lease as a failure. Its time stays pending, and is due again after a back-off.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start    the slice's id
-- ARGV[2]  token    fencing token from the claim
-- ARGV[3]  message  one line
-- ARGV[4]  scope    "slice" if this time range may be the cause, "feed" if any slice would fail
-- ARGV[5]  pause_ms  the minimum back-off of the whole feed
--
-- Returns 1 if the error differs from the feed's last one, or else 0. Writes nothing, and returns 0,
-- if the lease is gone.
--
--include failures

local function strip_request_id(message)
  return (string.gsub(message or '', ' %(request%-id .*', ''))
end

local range, message = load_leased_range(ARGV[1], ARGV[2]), ARGV[3]
if not range or not try_load_intact_state() then return 0 end
local is_new_error = strip_request_id(message) ~= strip_request_id(state.error)
fail_slice(range, message, ARGV[4])
state.retry_at_ms = math.max(state.retry_at_ms or 0, now_ms + ARGV[5])
save_state()
return is_new_error and 1 or 0
