-- Time that the source no longer retains.
--
--include ranges
--include lookback
--include gaps

local BACKFILL_GRACE_SECONDS = 3600 -- Time that expires this soon after a backfill had expired already.
local RETENTION_PROOF_SECONDS = 7 * 86400 -- A licence can change, so a proof of retention ages.
local MAX_EXPIRIES_PER_CALL = 100

-- Record that the part of `range` before `stop` expired before its pending read.
local function record_expiry(range, stop)
  if range.kind == 'optional' then
    add_gap(range.start, stop, NOT_COVERED, true)
  elseif range.kind ~= 'replay' then
    local requested_until = state.backfill_at - state.config.retention_seconds + BACKFILL_GRACE_SECONDS
    local is_requested = range.kind == 'backfill' and stop <= requested_until
    add_gap(range.start, stop, range.delay == 0 and 'expired' or 'expired before its re-read', is_requested)
  end
end

-- A leased range is left to finish. Its ack records what expired in the meantime.
-- Return whether any time may have expired.
local function expire_ranges()
  local retention_start = math.max(state.retention_start, now - state.config.retention_seconds)
  if get_oldest_pending() >= retention_start then return false end
  for count, range in ipairs(find_ranges(0, retention_start)) do
    if count > MAX_EXPIRIES_PER_CALL then break end
    if not range.lease then
      local stop = math.min(range.stop, retention_start)
      delete_range(range)
      record_expiry(range, stop)
      discard_digests(range.start, stop)
      range.start = stop
      if range.start < range.stop then add_range(range) end
    end
  end
  return true
end

-- Record what a read that ended at `finished_at` cannot have covered.
--
-- With a lower licence, time before min_retention_seconds returns empty pages. Such a page is
-- suspect until any record of that age proves the longer retention.
local function check_read_retention(range, record_count, finished_at)
  local config = state.config
  local retention_start = finished_at - config.retention_seconds
  if range.start < retention_start then record_expiry(range, math.min(range.stop, retention_start)) end

  local min_retention_start = finished_at - config.min_retention_seconds
  local start, stop = math.max(range.start, retention_start), math.min(range.stop, min_retention_start)
  if start >= stop then return end
  if record_count > 0 then
    if range.stop > min_retention_start then return end
    state.long_retention_at = now
    remove_gaps(retention_start, now, NOT_COVERED)
    remove_gaps(retention_start, now, POSSIBLY_EXPIRED)
  elseif range.kind ~= 'replay' and now - (state.long_retention_at or 0) > RETENTION_PROOF_SECONDS then
    add_gap(start, stop, range.kind and NOT_COVERED or POSSIBLY_EXPIRED, range.kind ~= nil)
  end
end
