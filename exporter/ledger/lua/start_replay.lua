#!lua
-- Deliver a time range again: end its leases, delete its digests and gaps, and enqueue it as unread.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start  it may precede start_time
-- ARGV[2]  stop   time past the watermark is left out
--
-- Returns the seconds enqueued, and the seconds left out because they have expired.
--
--include ranges
--include lookback
--include gaps
--include integrity
--include replay

if not load_intact_state() then return {0, 0} end
local start, stop, expired_seconds =
  clamp_replay(tonumber(ARGV[1]), math.min(tonumber(ARGV[2]), state.watermark), state.config)
if start >= stop then return {0, expired_seconds} end

-- Enqueue the seconds of `intervals` that are not pending yet.
local function enqueue_missing(intervals, kind)
  for _, interval in ipairs(intervals) do enqueue_backlog(interval.start, interval.stop, kind) end
end

-- Remember replayed time before start_time, so that a later backfill does not repeat it.
local function record_early_range()
  local separate = {}
  table.insert(state.early_ranges, {start = start, stop = stop})
  table.sort(state.early_ranges, function(left, right) return left.stop > right.stop end)
  for _, interval in ipairs(state.early_ranges) do
    if interval.stop >= state.start_time then
      state.start_time = math.min(state.start_time, interval.start)
    elseif interval.stop > now - state.config.retention_seconds then
      separate[#separate + 1] = interval
    end
  end
  state.early_ranges = separate
end

-- Keep the records that are delivered again out of the counts; see shared/day_counts.lua.
local function prepare_counts()
  for _, range in ipairs(find_ranges(start, stop)) do
    if range.delay == 0 and range.kind ~= 'replay' then
      credit_counted_records(math.max(start, range.start), math.min(stop, range.stop))
    end
  end
  local amounts = {}
  for hour = math.floor(start / 3600), math.floor((stop - 1) / 3600) do
    amounts[get_count_id(hour * 3600)], amounts[get_count_id(hour * 3600, NO_TIMESTAMP_INDEX)] = 0, 0
  end
  update_counts(amounts, function(entry, index) entry.replayed[tostring(index)] = 0 end)
end

if is_sliced_by_arrival() then
  start_arrival_replay(start, stop)
else
  prepare_counts()
  discard_digests(start, stop)
end
redis.call('ZREMRANGEBYSCORE', get_feed_key('out_of_range'), '(' .. start, stop)
-- Only time that was delivered before gets the kind "replay", whose expiry is no loss.
for _, range in ipairs(remove_seconds(start, stop)) do
  if range.delay == 0 then enqueue_backlog(range.start, range.stop, range.kind) end
end
enqueue_missing(remove_gaps(start, stop, NOT_COVERED), 'optional')
enqueue_missing(remove_gaps(start, stop), 'backfill')
enqueue_missing(subtract_intervals(start, math.min(stop, state.start_time), state.early_ranges), 'optional')
enqueue_missing({{start = start, stop = stop}}, 'replay')
record_early_range()

state.backfill_at, state.retention_start = now, 0 -- The licence may have changed.
save_state()
return {stop - start, expired_seconds}
