-- Tracks which entries of a stream no consumer group has received.
--
-- A group's last-delivered-id also passes entries that it never read: XGROUP CREATE at $, and XGROUP
-- SETID. Both leave its entries-read nil, so comparing observations tells a read from a skip.
--
-- The field `stream_state` of the queue's hash is JSON:
--   groups      name -> {id, has_counter}: last-delivered-id, and whether entries-read was set
--   unreceived  ascending id ranges {after, last}; `after` is exclusive; the final `last` is MAX_ID

local MIN_ID, MAX_ID = '0-0', '18446744073709551615-18446744073709551615'

-- Compares digits, because the parts of an id can exceed the precision of Lua's numbers.
local function is_id_before(left, right)
  local left_part, left_sequence = string.match(left, '(%d+)-(%d+)')
  local right_part, right_sequence = string.match(right, '(%d+)-(%d+)')
  if left_part == right_part then left_part, right_part = left_sequence, right_sequence end
  if #left_part ~= #right_part then return #left_part < #right_part end
  return left_part < right_part
end

local function get_min_id(left, right) return is_id_before(left, right) and left or right end
local function get_max_id(left, right) return is_id_before(left, right) and right or left end

-- Returns the id after which `group` has read since the observation `previous`, or nil if it has not.
local function get_read_start(key, group, previous)
  local id, has_counter = group['last-delivered-id'], group['entries-read']
  if id == MIN_ID or not previous and group.consumers == 0 then return nil end
  if previous and id == previous.id then
    -- Only a read sets the counter, so the group was rewound and has read up to `id` again.
    return has_counter and not previous.has_counter and MIN_ID or nil
  end
  local has_advanced = previous and is_id_before(previous.id, id)
  local start_id = has_advanced and previous.id or MIN_ID
  if has_counter then return start_id end
  if group.consumers == 0 then return nil end

  -- Reading the newest entry always sets the counter. Before that entry, it stays nil if it was nil,
  -- and becomes nil if XDEL has removed an entry ahead of the group.
  local stream = parse_fields(redis.call('XINFO', 'STREAM', key))
  if not is_id_before(id, stream['last-generated-id']) then return nil end
  local first_unread_id = get_max_id(start_id, stream['recorded-first-entry-id'])
  local has_deletion_ahead = is_id_before(first_unread_id, stream['max-deleted-entry-id'])
  return (has_deletion_ahead or has_advanced and not previous.has_counter) and start_id or nil
end

local function subtract_id_range(ranges, after, last)
  local remainder = {}
  for _, range in ipairs(ranges) do
    if is_id_before(range.after, after) then
      table.insert(remainder, {after = range.after, last = get_min_id(range.last, after)})
    end
    if is_id_before(last, range.last) then
      table.insert(remainder, {after = get_max_id(range.after, last), last = range.last})
    end
  end
  return remainder
end

local function has_entries(key, after, last)
  return is_id_before(after, last)
    and #redis.call('XREVRANGE', key, last, '(' .. after, 'COUNT', 1) > 0
end

-- Updates `stream_state`. Returns the reply of XINFO GROUPS as tables, and the unreceived ranges.
local function observe_groups(key)
  local queue_key = get_global_key('queue:' .. key)
  local stored_json = redis.call('HGET', queue_key, 'stream_state')
  if redis.call('TYPE', key).ok ~= 'stream' then
    if stored_json then redis.call('HDEL', queue_key, 'stream_state') end
    return {}, {}
  end
  local state = stored_json and cjson.decode(stored_json)
    or {groups = {}, unreceived = {{after = MIN_ID, last = MAX_ID}}}

  local groups, observations, ranges = {}, {}, state.unreceived
  for index, reply in ipairs(redis.call('XINFO', 'GROUPS', key)) do
    local group = parse_fields(reply)
    local id = group['last-delivered-id']
    local start_id = get_read_start(key, group, state.groups[group.name])
    if start_id then ranges = subtract_id_range(ranges, start_id, id) end
    groups[index] = group
    observations[group.name] = {id = id, has_counter = group['entries-read'] ~= false}
  end

  local unreceived = {}
  for _, range in ipairs(ranges) do
    if range.last == MAX_ID or has_entries(key, range.after, range.last) then
      table.insert(unreceived, range)
    end
  end
  local json = cjson.encode({groups = observations, unreceived = unreceived})
  if json ~= stored_json then redis.call('HSET', queue_key, 'stream_state', json) end
  return groups, unreceived
end
