#!lua flags=allow-oom
-- Pause a tenant's bucket for Retry-After, and optionally lower its rate by 30%.
--
-- KEYS[1]  the state of the feed that was throttled
-- ARGV[1]  bucket_id
-- ARGV[2]  pause_ms
-- ARGV[3]  reduce_rate  1 if the real limit may be below the configured one
--
-- Returns nothing.
--
--include bucket

local SLOWDOWN_STEP, MAX_SLOWDOWN = 1.3, 16

local bucket = load_bucket(ARGV[1])
-- Concurrent requests are throttled together, and lower the rate only once. So does an outage in which
-- no request succeeds: it says nothing about the limit, and a low rate would delay the recovery.
if ARGV[3] == '1' and bucket.requests_since_throttle > 0 and (get_counter('progress_at') or now) >= bucket.reduced_at then
  bucket.slowdown = math.min(bucket.slowdown * SLOWDOWN_STEP, MAX_SLOWDOWN)
  bucket.requests_since_throttle, bucket.reduced_at = 0, now
end
bucket.paused_until_ms = math.max(bucket.paused_until_ms, exact_now_ms + ARGV[2])
save_bucket(bucket)
