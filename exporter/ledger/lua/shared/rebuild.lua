-- Rebuilds a feed's ranges and indexes from the keys that are left. It prefers a repeat to a loss.
--
--include ranges
--include gaps
--include integrity

local function is_valid_range(range)
  return type(range) == 'table' and type(range.start) == 'number' and type(range.stop) == 'number'
    and type(range.delay) == 'number' and type(range.priority_class) == 'string' and range.start < range.stop
end

-- Return the ranges, oldest first. One that only index:all still knows is treated as unread.
local function recover_ranges()
  local ranges, is_known = {}, {}
  for _, json in ipairs(redis.call('HVALS', get_feed_key('ranges'))) do
    local _, range = pcall(cjson.decode, json)
    if is_valid_range(range) then ranges[#ranges + 1], is_known[range.start] = range, true end
  end
  local bounds = redis.call('ZRANGE', get_feed_key('index:all'), 0, -1, 'WITHSCORES')
  for i = 1, #bounds, 2 do
    local range = {start = tonumber(bounds[i]), stop = tonumber(bounds[i + 1]), priority_class = 'backlog', delay = 0}
    if is_valid_range(range) and not is_known[range.start] then ranges[#ranges + 1] = range end
  end
  table.sort(ranges, function(left, right) return left.start < right.start end)
  return ranges
end

-- Replace the feed's ranges with `ranges`, whose leases and back-offs end. Return their seconds.
local function store_ranges(ranges)
  for _, name in ipairs({'ranges', unpack(INDEX_NAMES)}) do redis.call('UNLINK', get_feed_key(name)) end
  for _, priority_class in ipairs(PRIORITY_CLASSES) do set_counter('pending:' .. priority_class, 0) end
  vacate_feed_slots(state.config.id)
  local stop, seconds = 0, 0
  for _, range in ipairs(ranges) do
    end_lease(range)
    range.start, range.retry_at_ms, range.first_attempt_at_ms = math.max(range.start, stop), nil, nil
    range.resumed_at = range.resumed_at and math.min(range.resumed_at, now)
    if range.start < range.stop then
      stop, seconds = range.stop, seconds + range.stop - range.start
      enqueue_range(range)
    end
  end
  state.watermark = math.max(state.watermark, stop)
  return seconds
end

-- Enqueue the seconds of [start, stop) that are neither pending nor a gap. They may have been final.
local function enqueue_unknown_seconds(start, stop)
  for _, interval in ipairs(subtract_intervals(start, stop, find_gaps(start, stop))) do
    enqueue_backlog(interval.start, interval.stop)
  end
end

-- Return the oldest pending second that the state or any index knows.
local function recover_oldest_pending()
  local oldest = state.oldest_pending or state.start_time
  for _, name in ipairs(INDEX_NAMES) do
    for _, id in ipairs(redis.call('ZRANGE', get_feed_key(name), 0, -1)) do
      oldest = math.min(oldest, tonumber(id) or oldest)
    end
  end
  return oldest
end

local function rebuild_feed()
  local expected_seconds, has_counters = sum_pending_seconds(), get_counter('is_intact') ~= nil
  local unsaved_start, unsaved_stop = get_counter('unsaved_start'), get_counter('unsaved_stop')
  local ranges, oldest_pending = recover_ranges(), recover_oldest_pending()
  if store_ranges(ranges) < expected_seconds or (#ranges == 0 and not has_counters) then
    enqueue_unknown_seconds(oldest_pending, state.watermark)
  end
  if unsaved_start and unsaved_stop then enqueue_unknown_seconds(unsaved_start, math.min(unsaved_stop, state.watermark)) end
  redis.call('HDEL', get_feed_key('counters'), 'unsaved_start', 'unsaved_stop')

  local gaps = find_gaps(0, '+inf')
  local gaps_start, gaps_stop = get_counter('gaps_start'), get_counter('gaps_stop')
  if not has_counters then gaps_start, gaps_stop = gaps_start or state.gaps_start, gaps_stop or state.gaps_stop end
  if #gaps == 0 and gaps_start then
    add_gap(gaps_start, gaps_stop or state.watermark, 'the list of its gaps was deleted', false)
  end
  for _, gap in ipairs(gaps) do
    delete_gap(gap)
    save_gap(gap.start, gap.stop, gap)
  end
  register_feed()
end
