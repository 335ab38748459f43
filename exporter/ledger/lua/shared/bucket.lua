-- Rate limit buckets. A request is counted in its tenant's bucket and, if there is one, its app's.
--
-- For the global key bucket:<id>:
--
--   (none)     hash: the fields in load_bucket
--   :sent      zset: the latest requests, scored by when they were sent (ms)
--   :waiters   see wait_queue.lua
--
-- A reservation (GCRA) spaces requests evenly. Its request may start late, so a sliding window over
-- the actual send times also delays any request that would exceed the limit.
--
--include base

local PACING_MARGIN = 0.025
local WINDOW_MARGIN = 0.02 -- Absorbs the jitter between this script and the request's arrival.
local MAX_CATCH_UP_MS = 250 -- Unused time that later reservations may still use.
local RECOVERY_RATE = 0.0002 -- The slowdown decays ever faster: by a quarter in about 50 requests.
local BUCKET_TTL_MS = 3600 * 1000

local exact_now_ms = clock[1] * 1000 + clock[2] / 1000

local function load_bucket(bucket_id)
  local key = get_global_key('bucket:' .. bucket_id)
  local fields = read_scheduler_key(
    'HMGET', key, 'next_at_ms', 'paused_until_ms', 'slowdown', 'requests_since_throttle', 'saved_at', 'reduced_at'
  )
  if (tonumber(fields[5]) or 0) > now + CLOCK_TOLERANCE_SECONDS then -- Redis's clock has gone back.
    redis.call('DEL', key, key .. ':sent')
    fields = {}
  end
  return {
    key = key,
    next_at_ms = tonumber(fields[1]) or 0, -- The next time that can be reserved.
    paused_until_ms = tonumber(fields[2]) or 0, -- The end of the last Retry-After.
    slowdown = tonumber(fields[3]) or 1, -- The factor by which the rate is below the configured one.
    requests_since_throttle = tonumber(fields[4]) or 0,
    reduced_at = tonumber(fields[6]) or 0, -- When the slowdown last grew.
  }
end

local function save_bucket(bucket)
  redis.call(
    'HSET', bucket.key, 'next_at_ms', bucket.next_at_ms, 'paused_until_ms', bucket.paused_until_ms,
    'slowdown', bucket.slowdown, 'requests_since_throttle', bucket.requests_since_throttle,
    'saved_at', now, 'reduced_at', bucket.reduced_at
  )
  local busy_until_ms = math.max(now_ms, bucket.next_at_ms, bucket.paused_until_ms)
  redis.call('PEXPIREAT', bucket.key, math.ceil(busy_until_ms) + BUCKET_TTL_MS)
end

-- `limits` is a list of RateLimitBucket. Return their buckets, each with its limit.
local function load_buckets(limits)
  local buckets = {}
  for i, limit in ipairs(limits) do
    buckets[i] = load_bucket(limit.id)
    buckets[i].interval_ms = limit.window_seconds * 1000 / limit.request_count
    buckets[i].request_count = math.max(1, math.floor(limit.request_count))
  end
  return buckets
end

-- Return the earliest time that can be reserved in all of the buckets.
local function get_free_at_ms(...)
  local free_at_ms = exact_now_ms
  for _, bucket in ipairs({...}) do free_at_ms = math.max(free_at_ms, bucket.next_at_ms, bucket.paused_until_ms) end
  return free_at_ms
end

-- Reserve the earliest time in all buckets, and return it. A wait for one bucket takes only one
-- interval from the other. Otherwise one tenant's wait would delay every tenant of its app.
local function reserve_request(buckets)
  local reserved_at_ms = get_free_at_ms(unpack(buckets))
  local charged_at_ms = math.min(reserved_at_ms, exact_now_ms + MAX_CATCH_UP_MS)
  for _, bucket in ipairs(buckets) do
    if bucket.interval_ms > 0 then
      local catch_up_ms = math.min(MAX_CATCH_UP_MS, bucket.interval_ms * bucket.request_count / 10)
      bucket.next_at_ms = math.max(bucket.next_at_ms, bucket.paused_until_ms, charged_at_ms - catch_up_ms)
        + bucket.interval_ms * bucket.slowdown * (1 + PACING_MARGIN)
      bucket.requests_since_throttle = bucket.requests_since_throttle + 1
      bucket.slowdown = math.max(1, bucket.slowdown * (1 - RECOVERY_RATE * bucket.requests_since_throttle))
      save_bucket(bucket)
    end
  end
  return reserved_at_ms
end

-- Return the first time from `reserved_at_ms` on at which no bucket is paused or has a full window.
local function get_send_at_ms(buckets, reserved_at_ms)
  local send_at_ms = math.max(reserved_at_ms, exact_now_ms)
  for _, bucket in ipairs(buckets) do
    send_at_ms = math.max(send_at_ms, bucket.paused_until_ms)
    if bucket.interval_ms > 0 then
      local count = bucket.request_count
      local oldest_ms = read_scheduler_key('ZRANGE', bucket.key .. ':sent', -count, -count, 'WITHSCORES')[2]
      send_at_ms = math.max(send_at_ms, (oldest_ms or 0) + count * bucket.interval_ms * (1 + WINDOW_MARGIN))
    end
  end
  return send_at_ms
end

-- Count a request in the sliding windows, and return the milliseconds until it is sent.
local function record_request(buckets, send_at_ms, request_id)
  for _, bucket in ipairs(buckets) do
    if bucket.interval_ms > 0 then
      redis.call('ZADD', bucket.key .. ':sent', send_at_ms, request_id .. ':' .. clock[1] .. clock[2])
      redis.call('ZREMRANGEBYRANK', bucket.key .. ':sent', 0, -bucket.request_count - 1)
      redis.call('PEXPIRE', bucket.key .. ':sent', BUCKET_TTL_MS)
    end
  end
  return math.ceil(send_at_ms - exact_now_ms)
end
