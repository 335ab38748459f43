-- Detects, in constant time, that a key of a feed was deleted or that Redis's clock went back.
--
--include state

local function sum_pending_seconds()
  local seconds, names = 0, {}
  for i, priority_class in ipairs(PRIORITY_CLASSES) do names[i] = 'pending:' .. priority_class end
  for _, value in ipairs(redis.call('HMGET', get_feed_key('counters'), unpack(names))) do
    seconds = seconds + (tonumber(value) or 0)
  end
  return seconds
end

-- Each range is in `ranges`, in index:all, in one read index and in one schedule index.
local function is_feed_intact()
  local function count_members(...)
    local count = 0
    for _, name in ipairs({...}) do count = count + redis.call('ZCARD', get_feed_key(name)) end
    return count
  end
  local range_count = redis.call('HLEN', get_feed_key('ranges'))
  count_members('out_of_range') -- These two raise an error for a key of another type.
  redis.call('GET', get_feed_key('blocked'))
  return get_counter('is_intact') ~= nil and get_counter('unsaved_start') == nil
    and count_members('index:all') == range_count
    and count_members('index:live', 'index:backfill', 'index:reread') == range_count
    and count_members('due:live', 'due:reread', 'due:backlog', 'leases') == range_count
    and count_members('index:failed') <= range_count
    and (range_count > 0) == (sum_pending_seconds() > 0)
    and (count_members('gaps') > 0) == (get_counter('gaps_start') ~= nil)
end

local function has_clock_gone_back()
  return state.max_time > now + CLOCK_TOLERANCE_SECONDS
end

-- As load_state, but fail the script if the feed needs repair_feed.lua first.
local function load_intact_state()
  if load_state() and (not is_feed_intact() or has_clock_gone_back()) then
    error({err = 'DAMAGED the ledger of ' .. state.config.id .. ' is damaged; a running worker rebuilds it'})
  end
  return state
end

-- As load_intact_state, but return nil for a damaged feed. Its repair ends every lease.
local function try_load_intact_state()
  return pcall(load_intact_state) and state or nil
end
