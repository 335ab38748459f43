-- The digests of an unconfigured feed, which no last re-read will delete.
--
-- Its pending ranges are read again if it is configured again, so a digest is needed for as long as
-- the source retains its second. After that, expire_ranges removes the second before any claim.
--
--include ranges
--include arrivals

local EXPIRY_MARGIN_SECONDS = 3600

-- Call `action(key, stop)` for each key that may hold digests, all of seconds before `stop`.
local function visit_digest_keys(action)
  action(get_feed_key('out_of_range'), now)
  if is_sliced_by_arrival() then return end -- Those digests have a TTL anyway.
  local next_hour = math.floor(state.watermark / 3600) - MAX_DIGEST_AGE_HOURS
  local bounds = redis.call('ZRANGE', get_feed_key('index:all'), 0, -1, 'WITHSCORES')
  for i = 1, #bounds, 2 do
    for hour = math.max(next_hour, math.floor(bounds[i] / 3600)), math.floor((bounds[i + 1] - 1) / 3600) do
      action(get_digest_key(hour), (hour + 1) * 3600)
      next_hour = hour + 1
    end
  end
  local index_key = get_feed_key('digests:overflow')
  for _, second in ipairs(validate_key_type(index_key, 'zset') and redis.call('ZRANGE', index_key, 0, -1) or {}) do
    action(get_overflow_key(second), second + 1)
  end
  action(index_key, now)
end

local function start_digest_expiry()
  visit_digest_keys(function(key, stop)
    redis.call('PEXPIREAT', key, string.format('%d', (stop + state.config.retention_seconds + EXPIRY_MARGIN_SECONDS) * 1000))
  end)
  state.is_unconfigured = true
end

local function cancel_digest_expiry()
  if state.is_unconfigured then visit_digest_keys(function(key) redis.call('PERSIST', key) end) end
  state.is_unconfigured = nil
end
