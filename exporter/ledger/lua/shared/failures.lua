-- The back-off and bisection of failed slices.
--
-- A range counts its nacks in failure_count, and its expired leases in expiry_count. The feed's
-- failure_count counts rounds of failures since succeeded_at_ms, the time of its last ack.
--
--include leases

local MAX_BACKOFF_SECONDS = 300
local MAX_BISECTED_RANGES = 1000 -- So that one bad day cannot become 86,400 ranges.

local function get_retry_at_ms(failure_count)
  return now_ms + math.min(2 ^ (failure_count - 1), MAX_BACKOFF_SECONDS) * 1000
end

local function bisect_range(range)
  local middle = math.floor((range.start + range.stop) / 2)
  for _, half in ipairs({copy_range(range, range.start, middle), copy_range(range, middle, range.stop)}) do
    half.is_isolated, half.first_attempt_at_ms = true, now_ms
    half.error, half.expiry_count = range.error, range.expiry_count
    add_range(half)
  end
end

-- End a leased range's lease as a failure. `scope` is a FailureScope.
--
-- A slice is bisected only while other slices succeed. Otherwise the whole feed backs off.
local function fail_slice(range, message, scope)
  local claimed_at_ms = range.lease.claimed_at_ms
  delete_range(range)
  range.failure_count, range.error = (range.failure_count or 0) + 1, message
  range.retry_at_ms = get_retry_at_ms(range.failure_count)
  state.error, state.error_scope = message, scope

  local fails_alone = scope == 'slice' and state.succeeded_at_ms >= range.first_attempt_at_ms
  range.is_isolated = fails_alone or range.is_isolated
  if fails_alone and range.failure_count >= 2 and range.stop - range.start > 1
      and redis.call('ZCARD', get_feed_key('index:all')) < MAX_BISECTED_RANGES then
    return bisect_range(range)
  end
  -- Slices that were in flight together count as one round. So do the repeated failures of one
  -- slice when no other slice was tried.
  local is_same_slice = scope == 'slice' and state.failed_start == range.start
  if not fails_alone and not is_same_slice and claimed_at_ms >= (state.failed_at_ms or 0) then
    state.failure_count, state.failed_at_ms, state.failed_start = state.failure_count + 1, now_ms, range.start
    if state.failure_count >= 2 or scope == 'feed' then state.retry_at_ms = get_retry_at_ms(state.failure_count) end
  end
  enqueue_range(range)
end

local function clear_resolved_error()
  if redis.call('EXISTS', get_feed_key('index:failed')) == 0 then state.error = nil end
end

local function reset_feed_backoff()
  state.failure_count, state.failed_at_ms, state.failed_start, state.retry_at_ms = 0, nil, nil, nil
end
