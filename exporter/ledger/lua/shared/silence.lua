-- Abnormal silence: a feed that had steady records returns none, which may be a fault of the source.
--
-- From state.silence_start on, no second becomes final. When records resume, that time is read at
-- once, and its re-read delays count from then. state.activity holds the baseline:
--
--   volume           {seconds, record_count} of recent live slices that had records
--   active_start     the start of the latest such slice
--   silent_seconds   the length of the empty live slices since then
--   longest_silence  the longest earlier silence, and previous_longest, its value before that
--   silence_stop     the end of the last abnormal silence
--   is_acknowledged  an operator has accepted the current silence
--
--include ranges
--include gaps
--include arrivals

local MIN_MISSING_RECORDS = 200 -- Fewer expected records than this can be chance.
local LONGEST_SILENCE_FACTOR = 3
local MIN_STEADY_RATE = 1 -- Records per second. A slower feed is silent at night and at weekends.
local SPARSE_SILENCE_SECONDS = 4 * 86400

local function get_active_rate()
  return state.activity.volume.record_count / state.activity.volume.seconds
end

-- Return how long a silence must last to be more than chance or ordinary lateness.
local function get_min_silence_seconds()
  local rate, delays = get_active_rate(), state.config.read_delays
  return math.max(
    -- Records that arrive in batches have no steady rate.
    rate >= MIN_STEADY_RATE and not is_sliced_by_arrival() and MIN_MISSING_RECORDS / rate or SPARSE_SILENCE_SECONDS,
    get_period(),
    #delays > 2 and delays[2] or 0 -- Records that the first re-read finds are merely late.
  )
end

-- Return [start, stop) as a re-read whose delays count from `resumed_at`.
local function build_deferred_reread(start, stop, resumed_at)
  local delay = state.config.read_delays[2] or get_period()
  return {start = start, stop = stop, priority_class = 'reread', delay = delay, resumed_at = resumed_at}
end

-- Return the second from which a read at `read_at` must finalize nothing, or nil.
--
-- This does not wait until the silence is abnormal, nor for empty live slices, which stop while beat is
-- down. It includes the second of the newest record and the one before,
-- because a silence can begin in the middle of a second.
local function get_suspected_silence_start(read_at)
  if state.silence_start then return state.silence_start - 2 end
  local activity, newest_record_at = state.activity, get_counter('newest_record_at')
  if activity and newest_record_at and not activity.is_acknowledged and activity.volume.seconds >= 2 * get_period()
      and read_at - state.config.timelag - newest_record_at >= get_min_silence_seconds() then
    return newest_record_at - 1
  end
end

-- Keep silent seconds pending after their last re-read. They take the schedule of the deferred range
-- before them, or ranges that are out of phase would never merge, and each would cost requests.
local function defer_silent_seconds(start, stop)
  local reread = build_deferred_reread(start, stop, now)
  local older = start > (state.silence_start or start) and find_ranges(start - 1, start)[1]
  if older and older.resumed_at and not older.lease then
    reread.delay, reread.resumed_at = older.delay, older.resumed_at
  end
  enqueue_range(reread)
end

-- Seconds after the newest record have delivered nothing, so reading them again repeats nothing.
local function start_silence(start, stop)
  state.silence_start = start
  local covered = find_ranges(start, stop)
  for _, gap in ipairs(find_gaps(start, stop)) do covered[#covered + 1] = gap end
  for _, interval in ipairs(subtract_intervals(start, stop, covered)) do
    enqueue_range(build_deferred_reread(interval.start, interval.stop, now))
  end
end

-- Update the baseline with a live slice whose next read is already enqueued.
local function track_activity(range, record_count)
  local activity, seconds = state.activity, range.stop - range.start
  if record_count > 0 then
    activity = activity or {volume = {seconds = 0, record_count = 0}, silent_seconds = 0, longest_silence = 0}
    activity.volume = add_to_moving_sum(activity.volume, seconds, record_count)
    if not state.silence_start then
      activity.longest_silence = math.max(activity.longest_silence, activity.silent_seconds)
    end
    activity.active_start, activity.silent_seconds = math.max(range.start, activity.active_start or 0), 0
    state.activity, activity.is_acknowledged = activity, nil
  elseif activity then
    activity.silent_seconds = activity.silent_seconds + seconds
    local start = math.max((get_counter('newest_record_at') or now) + 1, activity.active_start)
    if not state.silence_start and not activity.is_acknowledged and activity.volume.seconds >= 2 * get_period()
        and math.min(activity.silent_seconds, range.stop - start) >= math.max(
          get_min_silence_seconds(), LONGEST_SILENCE_FACTOR * activity.longest_silence
        ) then
      start_silence(start, state.watermark)
    end
  end
end

local function end_silence_if_resumed()
  local start, activity = state.silence_start, state.activity
  local newest_record_at = get_counter('newest_record_at') or 0
  if not start or newest_record_at < start then return end
  for _, found in ipairs(find_ranges(start, state.watermark)) do
    if found.delay > 0 then
      local removed = remove_seconds(math.max(found.start, start), found.stop)[1]
      local reread = build_deferred_reread(removed.start, removed.stop, now)
      reread.sort_key = reread.start
      enqueue_range(reread)
    elseif found.lease and found.lease.record_count == 0 and found.start < newest_record_at then
      delete_range(found) -- Its request may have been sent before the records resumed.
      add_range(found)
    end
  end
  activity.silence_stop = activity.active_start >= start and activity.active_start or state.watermark
  activity.previous_longest = activity.longest_silence
  activity.longest_silence = math.max(activity.longest_silence, newest_record_at - start)
  state.silence_start = nil
end

-- A silence whose time turns out to hold records was a fault, and must not raise the threshold.
local function review_silence(range, record_count)
  local activity = state.activity
  if not activity or not activity.previous_longest then return end
  local silent_seconds = math.min(range.stop, activity.silence_stop) - range.start
  local resumed_seconds = range.stop - range.start - silent_seconds -- Their records prove nothing.
  if silent_seconds >= resumed_seconds and record_count >= get_active_rate() * (silent_seconds / 4 + resumed_seconds) then
    activity.longest_silence, activity.previous_longest = activity.previous_longest, nil
  end
end
