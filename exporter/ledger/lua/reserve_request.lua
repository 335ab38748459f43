#!lua
-- Reserve one request outside the ledger, ahead of the feeds that wait for the same buckets.
--
-- ARGV[1]  limits       JSON list of RateLimitBucket
-- ARGV[2]  max_wait_ms  empty for no limit
--
-- Returns the milliseconds until the request may be sent, or nil (nothing reserved) if that would
-- exceed max_wait_ms.
--
--include bucket

local buckets = load_buckets(decode_json(ARGV[1]))
local send_at_ms = get_send_at_ms(buckets, get_free_at_ms(unpack(buckets)))
if send_at_ms - exact_now_ms > (tonumber(ARGV[2]) or math.huge) then return nil end
reserve_request(buckets)
return record_request(buckets, send_at_ms, 'direct')
