#!lua flags=allow-oom
-- Close a slice whose pages are all appended: enqueue its next re-read, or make it final.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start  the slice's id
-- ARGV[2]  token  fencing token from the claim
--
-- Returns 1; or 0 (nothing written) if the lease is gone, its work is not complete, or the feed is
-- damaged.
--
--include failures
--include outages
--include retention
--include silence

local MAX_SLICE_GROWTH = 4 -- Per ack, so that empty time is crossed in a few requests.

local range = load_leased_range(ARGV[1], ARGV[2])
if not range or not is_slice_complete(range) or not try_load_intact_state() then return 0 end
local config, lease = state.config, range.lease

-- A read is credited at its claim, and no later than the source's clock allows.
local claimed_at = math.floor(lease.claimed_at_ms / 1000)
local read_at = math.min(claimed_at, lease.server_time or claimed_at)
local skew_seconds = claimed_at - read_at
local is_skewed = skew_seconds > math.max(CLOCK_TOLERANCE_SECONDS, config.timelag / 2)

-- A read that a wrong clock left uncredited is not repeated at once.
local function enqueue_next_read(pending, range)
  local early_seconds = math.max(skew_seconds, pending.delay == 0 and pending.stop - claimed_at or 0)
  if pending.delay == range.delay and early_seconds > 0 then
    pending.retry_at_ms = now_ms + math.min(early_seconds, get_period()) * 1000
  end
  enqueue_range(pending)
end

-- Each second gets the first delay that it had not reached at read_at. Return the end of the
-- seconds that have none left.
local function enqueue_rereads(range)
  local stop = range.stop
  for _, delay in ipairs(config.read_delays) do
    local start = math.max(range.start, read_at - delay)
    if delay == 0 and is_skewed then start = math.max(range.start, read_at - config.timelag) end
    if range.resumed_at then start = delay > 0 and range.resumed_at >= read_at - delay and range.start or stop end
    if start < stop then
      local pending = {start = start, stop = stop, priority_class = 'reread', delay = delay, resumed_at = range.resumed_at}
      if delay == 0 then pending.priority_class, pending.kind = 'backlog', range.kind end
      enqueue_next_read(pending, range)
      stop = start
    end
    if delay == 0 and range.start < stop then state.read_until = math.max(state.read_until, stop) end
  end
  return stop
end

-- Credit the intermediate re-reads that the lookback has served. A last re-read is left pending,
-- because only its own query is verified.
local function credit_lookback(start, stop)
  start = math.max(start, read_at - get_last_delay())
  for _, found in ipairs(start < stop and find_ranges(start, stop) or {}) do
    local served_start, served_stop = math.max(found.start, start), math.min(found.stop, read_at - found.delay)
    if served_start < served_stop and found.delay > 0 and not (found.lease or found.resumed_at or found.error) then
      enqueue_rereads(remove_seconds(served_start, math.min(served_stop, stop))[1])
    end
  end
  state.covered = {start = start, until_ms = now_ms + 2 * get_period() * 1000}
end

local function finalize_seconds(start, stop)
  local silence_start = math.max(start, get_suspected_silence_start(read_at) or stop)
  if silence_start < stop then defer_silent_seconds(silence_start, stop) end
  if start < math.min(stop, silence_start) then discard_digests(start, math.min(stop, silence_start)) end
end

delete_range(range)
finalize_seconds(range.start, enqueue_rereads(range))
if lease.lookback_start and not is_skewed then credit_lookback(lease.lookback_start, range.start) end
check_read_retention(range, lease.record_count, now - skew_seconds)
check_read_coverage(range)

if not has_fixed_bounds(range) then
  local grown_seconds = state.slice_seconds[range.priority_class] * MAX_SLICE_GROWTH
  state.slice_seconds[range.priority_class] = math.min(lease.target_slice_seconds, grown_seconds, config.max_slice_seconds)
end
if range.priority_class == 'live' and not is_skewed then
  if not state.last_class then -- The only estimate so far. A quiet feed's backlog is then one request.
    state.slice_seconds.backlog = math.min(2 * lease.target_slice_seconds, config.max_slice_seconds)
  end
  state.volume = add_to_moving_sum(state.volume, range.stop - range.start, lease.record_count)
  if is_sliced_by_arrival() then
    local volume = state.request_volume or {seconds = 0, record_count = 0}
    state.request_volume = add_to_moving_sum(volume, range.stop - range.start, lease.page_count)
  end
  track_activity(range, lease.record_count)
end
if range.delay == 0 then limit_lookback(lease.query_start, range.stop, lease.record_count + (lease.lookback_count or 0)) end
end_silence_if_resumed()
if range.resumed_at then review_silence(range, lease.record_count) end

state.succeeded_at_ms, state.clock_skew_seconds = now_ms, is_skewed and skew_seconds or nil
-- A clock that is behind delays every record by the difference.
local behind_seconds = (lease.server_time or now) - now
if behind_seconds > get_period() + CLOCK_TOLERANCE_SECONDS then state.clock_skew_seconds = -behind_seconds end
reset_feed_backoff()
clear_resolved_error()
save_state()
return 1
