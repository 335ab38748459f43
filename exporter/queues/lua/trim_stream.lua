-- Delete the entries that some group has received and that no group has yet to read or acknowledge.
-- Set the queue's `blocked_reason` while it has entries that every group has skipped.
-- The ledger's subscriptions.lua and stream_groups.lua are prepended.
--
-- KEYS[1]  the stream
--
-- Returns "more" if a limit ended the deletion, and otherwise "done".

-- XDEL needs an XRANGE, which copies the entries, so its limit is lower.
local MAX_TRIM_COUNT, MAX_DELETE_COUNT = 5000, 250
local key = KEYS[1]

local function get_next_id(id)
  local time, sequence = string.match(id, '(%d+)-(%d+)')
  return string.format('%s-%d', time, math.min(tonumber(sequence) + 1, 2 ^ 53))
end

-- Returns the lowest last-delivered-id, and the lowest id that a group has not acknowledged.
local function get_group_bounds(groups)
  local delivered_id, pending_id = MAX_ID, MAX_ID
  for _, group in ipairs(groups) do
    delivered_id = get_min_id(delivered_id, group['last-delivered-id'])
    if group.pending > 0 then
      pending_id = get_min_id(pending_id, redis.call('XPENDING', key, group.name)[2])
    end
  end
  return delivered_id, get_min_id(pending_id, get_next_id(delivered_id))
end

local function set_blocked_reason(reason)
  local queue_key = get_global_key('queue:' .. key)
  if reason == redis.call('HGET', queue_key, 'blocked_reason') then return end
  if reason then
    redis.call('HSET', queue_key, 'blocked_reason', reason)
  else
    redis.call('HDEL', queue_key, 'blocked_reason')
  end
end

local function describe_skipped_entries(range, delivered_id)
  local last_id = get_min_id(range.last, delivered_id)
  return has_entries(key, range.after, last_id) and string.format(
    'the stream %s has entries that every consumer group skipped; deliver them with '
      .. 'XGROUP SETID %s GROUP 0, or delete them with XTRIM %s MINID %s',
    key, key, key, get_next_id(last_id))
end

-- Deletes entries before `stop_id`. Returns whether some may remain.
local function trim_entries(stop_id)
  -- Only an approximate trim takes a LIMIT. It deletes whole nodes, so an exact trim follows it.
  local count = redis.call('XTRIM', key, 'MINID', '~', stop_id, 'LIMIT', MAX_TRIM_COUNT)
  if count >= MAX_TRIM_COUNT * 0.8 then return true end
  redis.call('XTRIM', key, 'MINID', stop_id)
  return false
end

-- Deletes entries between two exclusive ids. Returns whether some may remain.
local function delete_entries(after, stop_id)
  if not is_id_before(get_next_id(after), stop_id) then return false end
  local entries = redis.call('XRANGE', key, '(' .. after, '(' .. stop_id, 'COUNT', MAX_DELETE_COUNT)
  local ids = {}
  for index, entry in ipairs(entries) do ids[index] = entry[1] end
  if #ids > 0 then redis.call('XDEL', key, unpack(ids)) end
  return #ids == MAX_DELETE_COUNT
end

-- An output's group is created after the stream, which a user's group may have read by then.
local function lacks_output_group(groups)
  local names = {}
  for _, group in ipairs(groups) do names[group.name] = true end
  for output in pairs(parse_fields(redis.call('HGETALL', get_global_key('subscriptions:' .. key)))) do
    if not names[get_group_name(output)] then return true end
  end
  return false
end

local groups, unreceived = observe_groups(key)
if #groups == 0 or lacks_output_group(groups) then
  set_blocked_reason(false)
  return 'done'
end

local delivered_id, unacknowledged_id = get_group_bounds(groups)
set_blocked_reason(describe_skipped_entries(unreceived[1], delivered_id))
for index, range in ipairs(unreceived) do
  local stop_id = get_min_id(get_next_id(range.after), unacknowledged_id)
  local has_more
  if index == 1 then
    has_more = trim_entries(stop_id)
  else
    has_more = delete_entries(unreceived[index - 1].last, stop_id)
  end
  if has_more then return 'more' end
end
return 'done'
