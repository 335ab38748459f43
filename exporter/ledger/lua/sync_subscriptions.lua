#!lua flags=allow-oom
-- Add, update and remove a stream's subscriptions, create their groups, and schedule any work that
-- no append has announced. It writes nothing if nothing differs.
--
-- KEYS[1]  the stream
-- ARGV[1]  stream_config    StreamConfig as JSON
-- ARGV[2]  configs          JSON: output name -> SubscriptionConfig, for the calling worker's outputs
-- ARGV[3]  removed_outputs  JSON list of the outputs whose subscription is to be deleted
-- ARGV[4]  is_unused        1 if no feed appends to the stream; its subscriptions are deleted once it is empty
--
-- Returns nothing.
--
--include forwarding

local key, stream_config, is_unused = KEYS[1], ARGV[1], ARGV[4] == '1'
local streams_key, configs_key = get_global_key('forwarded_streams'), get_global_key('subscriptions:' .. key)
local stored_configs = load_subscriptions(key)

local function store_config(output, config)
  local stored = stored_configs[output]
  if stored and stored.digest == config.digest then return end
  config.created_at_ms = stored and stored.created_at_ms or now_ms
  redis.call('HSET', configs_key, output, cjson.encode(config))
  stored_configs[output] = config
  if not stored and get_next_entry_ms(key, FIRST_ID) then -- The seconds of those entries are unknown.
    local unforwarded_key = get_global_key('unforwarded:' .. key)
    redis.call('DEL', unforwarded_key)
    redis.call('ZADD', unforwarded_key, 0, redis.call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1][1])
  end
end

local function remove_output(output)
  delete_subscription(output, key)
  stored_configs[output] = nil
end

local function list_groups()
  local groups = {}
  for _, reply in ipairs(is_stream(key) and redis.call('XINFO', 'GROUPS', key) or {}) do
    groups[parse_fields(reply).name] = true
  end
  return groups
end

for feed_id in pairs(is_unused and {} or decode_json(stream_config).feeds) do
  -- The caller has not yet seen that the feed was removed.
  if redis.call('SISMEMBER', get_global_key('feeds'), feed_id) == 0 then return end
end
for output, config in pairs(decode_json(ARGV[2])) do store_config(output, config) end
for _, output in ipairs(decode_json(ARGV[3])) do remove_output(output) end

local groups = list_groups()
for output, config in pairs(stored_configs) do
  local subscription = load_subscription(output, key)
  local due_ms = tonumber(redis.call('ZSCORE', get_due_key(output), key))
  local lacks_group, expected_ms = is_stream(key) and not groups[get_group_name(output)], nil
  if lacks_group then advance_group(output, key, FIRST_ID, 0) end
  if subscription.held_at_ms then
    local has_clock_gone_back = tonumber(subscription.held_at_ms) > now_ms + CLOCK_TOLERANCE_SECONDS * 1000
    expected_ms = not has_clock_gone_back and due_ms or now_ms
  elseif lacks_group and subscription.cursor_id then
    expected_ms = now_ms -- The next save restores the group's id.
  else
    expected_ms = compute_due_ms(output, key, config, subscription)
  end
  if expected_ms and expected_ms < (due_ms or math.huge) then redis.call('ZADD', get_due_key(output), expected_ms, key) end
  for feed_id in pairs(config.feed_ids) do update_dead_letter_count(feed_id, output) end
  -- While the stream has entries, a feed that returns to it would have the output repeat them.
  if is_unused and not expected_ms and not get_next_entry_ms(key, FIRST_ID) then remove_output(output) end
end

local stored_stream_config = redis.call('HGET', streams_key, key)
if not next(stored_configs) then
  if stored_stream_config then redis.call('HDEL', streams_key, key) end
elseif stored_stream_config ~= stream_config then
  redis.call('HSET', streams_key, key, stream_config)
end
