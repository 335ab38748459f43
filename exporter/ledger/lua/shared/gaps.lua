-- Gaps: time whose records are known or suspected to be missing.
--
-- The zset `gaps` holds {start, stop, reason, recorded_at, is_acknowledged} as JSON, scored by start.
--
--include base

local NOT_COVERED = 'not covered' -- Time that the source never offered. It is reported as a later start.
local POSSIBLY_EXPIRED = 'possibly expired'
local SUBSCRIPTION_DISABLED = 'subscription disabled or missing' -- No later read can close it; see outages.lua.

-- Return the gaps that overlap or touch [start, stop), each with its stored `json`.
local function find_gaps(start, stop)
  local gaps = {}
  for _, json in ipairs(redis.call('ZRANGE', get_feed_key('gaps'), '-inf', stop, 'BYSCORE')) do
    local gap = decode_json(json)
    gap.json = json
    if gap.stop >= start then gaps[#gaps + 1] = gap end
  end
  return gaps
end

-- Store [start, stop) as a gap with the other fields of `template`.
local function save_gap(start, stop, template)
  if start >= stop then return end
  redis.call('ZADD', get_feed_key('gaps'), start, cjson.encode({
    start = start, stop = stop, reason = template.reason,
    recorded_at = template.recorded_at, is_acknowledged = template.is_acknowledged,
  }))
  -- The bounds of all gaps, in case their key is lost.
  set_counter('gaps_start', math.min(get_counter('gaps_start') or start, start))
  set_counter('gaps_stop', math.max(get_counter('gaps_stop') or stop, stop))
end

local function delete_gap(gap)
  redis.call('ZREM', get_feed_key('gaps'), gap.json)
  if redis.call('EXISTS', get_feed_key('gaps')) == 0 then
    redis.call('HDEL', get_feed_key('counters'), 'gaps_start', 'gaps_stop')
  end
end

-- Record a gap, merged with the adjacent gaps of the same reason.
local function add_gap(start, stop, reason, is_acknowledged)
  for _, gap in ipairs(find_gaps(start, stop)) do
    if gap.reason == reason and gap.start <= start and stop <= gap.stop then return end
    if gap.reason == reason and gap.is_acknowledged == is_acknowledged then
      delete_gap(gap)
      start, stop = math.min(start, gap.start), math.max(stop, gap.stop)
    end
  end
  save_gap(start, stop, {reason = reason, recorded_at = now, is_acknowledged = is_acknowledged})
end

-- Remove [start, stop) from the gaps that have `reason`, or from all that a read can close.
-- Return the removed parts.
local function remove_gaps(start, stop, reason)
  local removed = {}
  for _, gap in ipairs(find_gaps(start, stop)) do
    if gap.start < stop and gap.stop > start and (gap.reason == reason or not reason and gap.reason ~= SUBSCRIPTION_DISABLED) then
      delete_gap(gap)
      save_gap(gap.start, start, gap)
      save_gap(stop, gap.stop, gap)
      removed[#removed + 1] = {start = math.max(gap.start, start), stop = math.min(gap.stop, stop)}
    end
  end
  return removed
end
