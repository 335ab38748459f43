#!lua flags=no-writes
-- Read all that `status` and the metrics show of some feeds.
--
-- KEYS[1]   the first feed's state
-- ARGV[1]   max_range_count  how many ranges to return for each feed, oldest first
-- ARGV[2…]  feed_ids
--
-- Returns for each feed a FeedSnapshot as JSON, or nil if no key of the feed exists. One damaged feed
-- fails the call.
--
--include integrity
--include queue
--include output_states

-- A string, because Redis formats each number argument as a float, which is slow.
local last_range_index = tostring(ARGV[1] - 1)

local function describe_queue(config)
  local queue = inspect_queue(config)
  queue.blocked_reason = redis.call('GET', get_feed_key('blocked')) or nil
  if queue.length > 0 then
    local _, progress_at = compute_progress(config.key, queue.length, 0)
    queue.consumer_lag_seconds = now - progress_at
    queue.blocked_reason = queue.blocked_reason
      or redis.call('HGET', get_global_key('queue:' .. config.key), 'blocked_reason') or nil
  end
  return queue
end

-- Return the oldest ranges as JSON strings, and the number of all ranges.
local function read_ranges()
  local ids, ranges = redis.call('ZRANGE', get_feed_key('index:all'), '0', last_range_index), {}
  if #ids == 0 then return ranges, 0 end
  for _, json in ipairs(redis.call('HMGET', get_feed_key('ranges'), unpack(ids))) do ranges[#ranges + 1] = json or nil end
  return ranges, #ids < tonumber(ARGV[1]) and #ids or redis.call('ZCARD', get_feed_key('index:all'))
end

local function read_counters()
  local counters, fields = {}, redis.call('HGETALL', get_feed_key('counters'))
  for i = 1, #fields, 2 do counters[fields[i]] = tonumber(fields[i + 1]) end
  return counters
end

-- Return the end of the last Retry-After of the tenant's bucket (ms), or nil; see bucket.lua.
local function get_bucket_paused_until_ms()
  return tonumber(redis.pcall('HGET', get_global_key('bucket:' .. state.config.buckets[1].id), 'paused_until_ms'))
end

local function describe_feed()
  local _, state_json = load_state()
  if not state then
    if get_counter('watermark') then error({err = 'DAMAGED the state of the feed was deleted'}) end
    return false
  end
  if state.conflict and not is_config_running(state.conflict.config_id) then
    state.conflict = nil
    state_json = cjson.encode(state)
  end

  local ranges, range_count = read_ranges()
  local counters = read_counters()
  local oldest_live, oldest_backfill = get_lowest_score('index:live'), get_lowest_score('index:backfill')
  local queue = describe_queue(state.config.queue)
  local outputs, oldest_unforwarded = describe_outputs(state, queue.length)
  local other_fields = cjson.encode({
    queue = queue,
    is_active = is_feed_active(),
    is_damaged = not is_feed_intact(),
    range_count = range_count,
    lease_count = redis.call('ZCARD', get_feed_key('leases')),
    counters = counters,
    oldest_unread = oldest_live and math.min(oldest_live, oldest_backfill or oldest_live) or oldest_backfill,
    outputs = outputs,
    oldest_unforwarded = oldest_unforwarded,
    oldest_live_unread = oldest_live,
    last_reread_due_at = (get_lowest_score('index:reread')),
    bucket_paused_until_ms = (state.error or counters.throttled_since) and get_bucket_paused_until_ms(),
  })
  -- Stored JSON is spliced in without being encoded again.
  local gaps = redis.call('ZRANGE', get_feed_key('gaps'), '0', '-1')
  return '{"state":' .. state_json .. ',"ranges":[' .. table.concat(ranges, ',') .. '],"gaps":['
    .. table.concat(gaps, ',') .. '],' .. string.sub(other_fields, 2)
end

local snapshots = {}
for i = 2, #ARGV do
  select_feed(ARGV[i])
  snapshots[i - 1] = describe_feed()
end
return snapshots
