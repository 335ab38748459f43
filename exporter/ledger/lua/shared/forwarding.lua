-- Reads and schedules a subscription; see subscriptions.lua.
--
--include base
--include subscriptions

local FIRST_ID = '0-0'

local function is_stream(key)
  return redis.pcall('TYPE', key).ok == 'stream'
end

local function is_id_after(left, right)
  local left_ms, left_sequence = string.match(left, '(%d+)-(%d+)')
  local right_ms, right_sequence = string.match(right, '(%d+)-(%d+)')
  if left_ms == right_ms then return tonumber(left_sequence) > tonumber(right_sequence) end
  return tonumber(left_ms) > tonumber(right_ms)
end

local function load_subscription(output, key)
  return parse_fields(redis.call('HGETALL', get_subscription_key(output, key)))
end

-- Return when the first entry after `id` was appended (ms), or nil if there is none.
local function get_next_entry_ms(key, id)
  local entry = is_stream(key) and redis.call('XRANGE', key, '(' .. (id or FIRST_ID), '+', 'COUNT', 1)[1]
  return entry and math.min(now_ms, tonumber(string.match(entry[1], '%d+'))) or nil
end

-- Return when a subscription that is not held has work (ms), or nil if it has none.
local function compute_due_ms(output, key, config, subscription)
  if subscription.batches or redis.call('EXISTS', get_retries_key(output, key)) == 1 then return now_ms end
  local appended_at_ms = get_next_entry_ms(key, subscription.cursor_id)
  if not appended_at_ms then return nil end
  if is_batch_full(key, config, tonumber(subscription.queued_bytes) or 0) then return now_ms end
  return appended_at_ms + config.batch_timeout_ms
end

-- End a subscription's back-off or pause, unless it is leased.
local function mark_subscription_due(output, key)
  local subscription_key = get_subscription_key(output, key)
  if load_subscriptions(key)[output] and not redis.call('HGET', subscription_key, 'token') then
    redis.call('HDEL', subscription_key, 'held_at_ms', 'is_at_limit')
    redis.call('ZADD', get_due_key(output), now_ms, key)
  end
end

-- Store the number of a feed's dead letters, and delete their stream if it is empty.
local function update_dead_letter_count(feed_id, output)
  local counts_key = get_global_key('feed:' .. feed_id .. ':dead_letter_counts')
  local count = redis.call('XLEN', get_dead_letter_key(feed_id, output))
  if count == (tonumber(redis.call('HGET', counts_key, output)) or 0) then return end
  if count > 0 then
    redis.call('HSET', counts_key, output, count)
  else
    redis.call('HDEL', counts_key, output)
    redis.call('DEL', get_dead_letter_key(feed_id, output))
  end
end

local function count_dead_letters(output, config)
  local count = 0
  for feed_id in pairs(config.feed_ids) do count = count + redis.call('XLEN', get_dead_letter_key(feed_id, output)) end
  return count
end

-- Return the retries that still have dead letters, and delete the others.
local function prune_retries(output, key)
  local retries = parse_fields(redis.call('HGETALL', get_retries_key(output, key)))
  for feed_id, last_id in pairs(retries) do
    if #redis.call('XRANGE', get_dead_letter_key(feed_id, output), '-', last_id, 'COUNT', 1) == 0 then
      redis.call('HDEL', get_retries_key(output, key), feed_id)
      retries[feed_id] = nil
    end
  end
  return retries
end

-- Delete the members of unforwarded:<key> that every subscription has confirmed.
local function prune_unforwarded(key)
  local unforwarded_key, min_id = get_global_key('unforwarded:' .. key), nil
  for output in pairs(load_subscriptions(key)) do
    local id = redis.call('HGET', get_subscription_key(output, key), 'confirmed_id') or FIRST_ID
    if not min_id or is_id_after(min_id, id) then min_id = id end
  end
  if not min_id or not get_next_entry_ms(key, min_id) then return redis.call('DEL', unforwarded_key) end
  while true do -- The members ascend by id as they do by score.
    local id = redis.call('ZRANGE', unforwarded_key, 0, 0)[1]
    if not id or is_id_after(id, min_id) then return end
    redis.call('ZREM', unforwarded_key, id)
  end
end

local function delete_subscription(output, key)
  if is_stream(key) then redis.call('XGROUP', 'DESTROY', key, get_group_name(output)) end
  redis.call('DEL', get_subscription_key(output, key), get_retries_key(output, key))
  redis.call('ZREM', get_due_key(output), key)
  redis.call('HDEL', get_global_key('subscriptions:' .. key), output)
  prune_unforwarded(key)
end

-- Set the group's last-delivered-id. Its counter tells the trim that the entries were read, not skipped.
-- The group is created only after NOGROUP, and never with the stream.
local function advance_group(output, key, id, offset)
  if not is_stream(key) then return end
  local group = get_group_name(output)
  local reply = redis.pcall('XGROUP', 'CREATECONSUMER', key, group, 'forward_records')
  if type(reply) == 'table' then
    if not string.find(reply.err, 'NOGROUP') then error(reply) end
    redis.call('XGROUP', 'CREATE', key, group, 0)
    redis.call('XGROUP', 'CREATECONSUMER', key, group, 'forward_records')
  end
  if id ~= FIRST_ID then redis.call('XGROUP', 'SETID', key, group, id, 'ENTRIESREAD', math.max(1, offset)) end
end
