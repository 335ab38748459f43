#!lua flags=allow-oom
-- Repair a feed after one of its keys was deleted or overwritten, or after Redis's clock went back.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  feed_id
--
-- Returns "rebuilt"; "rewound" for the clock; "absent" if its state was unreadable; or "unregistered"
-- if it had none. After the last two, a worker that has the feed creates it again from the other keys.
--
--include rebuild
--include failures

local function delete_if_wrong_type(key, expected_type)
  if redis.call('TYPE', key).ok ~= expected_type then redis.call('UNLINK', key) end
end

local function validate_state()
  if not load_state() then return end
  for _, name in ipairs({'start_time', 'watermark', 'read_until', 'retention_start', 'max_time', 'succeeded_at_ms'}) do
    assert(type(state[name]) == 'number')
  end
  assert(state.config.id == ARGV[1] and state.config.queue.key and get_last_delay())
end

local function delete_malformed_values()
  delete_if_wrong_type(KEYS[1], 'string')
  delete_if_wrong_type(get_feed_key('blocked'), 'string')
  for _, name in ipairs({'ranges', 'counters'}) do delete_if_wrong_type(get_feed_key(name), 'hash') end
  for _, name in ipairs({'gaps', 'out_of_range', unpack(INDEX_NAMES)}) do
    delete_if_wrong_type(get_feed_key(name), 'zset')
  end
  local counters = redis.call('HGETALL', get_feed_key('counters'))
  for i = 1, #counters, 2 do
    if not string.find(counters[i + 1], '^%-?%d+$') then redis.call('HDEL', get_feed_key('counters'), counters[i]) end
  end
  if not pcall(find_gaps, 0, '+inf') then redis.call('UNLINK', get_feed_key('gaps')) end
  if not pcall(validate_state) then
    redis.call('UNLINK', KEYS[1])
    state = nil
  end
  if state then delete_if_wrong_type(get_global_key('queue:' .. state.config.queue.key), 'hash') end
end

-- Enqueue the time that only a fast clock expired. Its digests are gone, so a re-read may repeat records.
local function enqueue_falsely_expired()
  local retention_start = math.max(state.retention_start, now - state.config.retention_seconds)
  for _, gap in ipairs(find_gaps(retention_start, state.max_time)) do
    local kind = gap.reason == NOT_COVERED and 'optional' or nil
    if (gap.recorded_at or 0) > now and (kind or string.find(gap.reason, '^expired')) then
      for _, interval in ipairs(remove_gaps(math.max(gap.start, retention_start), gap.stop, gap.reason)) do
        enqueue_backlog(interval.start, math.min(interval.stop, state.watermark), kind)
      end
    end
  end
end

-- Undo what was derived from a time that is now in the future.
local function rewind_clock()
  -- A feed that was created under a fast clock starts in the future. One that has been read does not.
  if state.start_time > now and state.start_time <= (state.created_at or 0) and state.read_until == 0
      and not state.is_replay_copy then
    remove_gaps(state.start_time, state.watermark)
    remove_seconds(state.start_time, state.watermark)
    state.start_time = now - math.min(state.max_time - state.start_time, state.config.min_retention_seconds)
    state.watermark = math.max(state.start_time, now - state.config.timelag)
    enqueue_backlog(state.start_time, state.watermark, 'optional')
  end
  local watermark = math.max(state.read_until, state.start_time, now - state.config.timelag)
  if watermark < state.watermark and not state.is_replay_copy then
    remove_seconds(watermark, state.watermark)
    state.watermark = watermark
  end
  enqueue_falsely_expired()
  state.max_time, state.advanced_at = now, now
  -- The source's clock has passed read_until. No read is due until Redis's does, so no ack can report this.
  state.clock_skew_seconds = state.read_until > now + CLOCK_TOLERANCE_SECONDS and now - state.read_until or nil
  state.succeeded_at_ms = math.min(state.succeeded_at_ms, now_ms)
  state.covered, state.lookback_start = nil, math.min(state.lookback_start, now)
  reset_feed_backoff()
  redis.call('HDEL', get_feed_key('counters'), 'throttled_since')
end

local had_state = redis.call('EXISTS', KEYS[1]) == 1
delete_malformed_values()
if not state then
  unregister_feed(ARGV[1])
  return had_state and 'absent' or 'unregistered'
end
local is_clock_error = has_clock_gone_back()
rebuild_feed()
if is_clock_error then rewind_clock() end
save_state()
return is_clock_error and 'rewound' or 'rebuilt'
