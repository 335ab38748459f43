-- Time in which a source collected no records, because the feed had no enabled subscription.
--
-- state.coverage_start is the second before which a read proves nothing. state.subscribed_at_ms is
-- when the feed's first subscription was last reported as missing or just started.
--
--include ranges
--include gaps

local function extend_uncovered_time(start, stop)
  state.coverage_start = math.max(state.coverage_start or 0, stop)
  add_gap(start, stop, NOT_COVERED, true)
end

-- Record an Outage that has lasted until now. Its start is unknown, so all unread time is suspect.
local function record_outage(outage, lease)
  local is_live = not state.is_replay_copy and not state.is_bounded
  local is_new_feed = state.read_until == 0 or lease.claimed_at_ms <= (state.subscribed_at_ms or 0)
  if outage == 'missing' and is_live and is_new_feed then
    state.subscribed_at_ms = now_ms
    return extend_uncovered_time(math.min(state.start_time, now), now + 1)
  end
  for _, range in ipairs(find_ranges(0, state.watermark)) do
    if range.kind == 'optional' then
      extend_uncovered_time(range.start, range.stop)
    elseif range.delay == 0 and range.kind ~= 'replay' then
      add_gap(range.start, range.stop, SUBSCRIPTION_DISABLED, false)
    end
  end
  if is_live then add_gap(state.watermark, now + 1, SUBSCRIPTION_DISABLED, false) end
end

-- A backfill or replay lists such time again, but cannot make it covered.
local function check_read_coverage(range)
  local coverage_start = state.coverage_start or 0
  if range.start < coverage_start then add_gap(range.start, math.min(range.stop, coverage_start), NOT_COVERED, true) end
end
