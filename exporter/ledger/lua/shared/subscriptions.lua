-- A subscription is one output's consumer group on one stream. The group's last-delivered-id advances
-- only over entries that the output has confirmed, so it holds all others in the stream. Global keys:
--
--   forwarded_streams              hash: stream key -> StreamConfig as JSON
--   subscriptions:<key>            hash: output name -> SubscriptionConfig as JSON
--   unforwarded:<key>              zset: the last entry id of an append, scored by its oldest second
--   subscription:<output>:<key>    hash: see below
--   retries:<output>:<key>         hash: feed id -> the id of its last dead letter to send again
--   output:<output>:due            zset: stream key, scored by when it may next be claimed (ms)
--   output:<output>:message        string with a TTL: task messages are in the broker
--   output_filters                 zset: OutputFilter as JSON of the running workers, scored by expiry (ms)
--   forwarders                     zset: the outputs that a running worker forwards to, scored by expiry (ms)
--
-- A feed's keys:
--
--   dead_letters:<output>  stream: the fields of the rejected entry, and `reason`
--   dead_letter_counts     hash: output name -> length of that stream, unless it is empty
--
-- The fields of a subscription:
--
--   token, save_number  the lease, which expires at the score in `due`, and its last save
--   held_at_ms          set while no append makes it due: leased, in back-off, or at the dead letter limit
--   cursor_id           every entry up to this id is confirmed, or is in a saved batch
--   cursor_offset       how many entries the stream has had up to cursor_id
--   batches             the unconfirmed SavedBatches, as JSON; absent if there is none
--   batched_count       how many entries they hold
--   confirmed_id        the group's last-delivered-id
--   queued_bytes        an estimate of the size of the entries after cursor_id
--   error, failure_count, is_at_limit, confirmed_at_ms
--
-- This file includes no other, because the stream queue's scripts prepend it.

local function get_group_name(output) return 'graph-exporter:' .. output end
local function get_subscription_key(output, key) return get_global_key('subscription:' .. output .. ':' .. key) end
local function get_retries_key(output, key) return get_global_key('retries:' .. output .. ':' .. key) end
local function get_due_key(output) return get_global_key('output:' .. output .. ':due') end

local function get_dead_letter_key(feed_id, output)
  return get_global_key('feed:' .. feed_id .. ':dead_letters:' .. output)
end

local function parse_fields(reply)
  local fields = {}
  for index = 1, #reply, 2 do fields[reply[index]] = reply[index + 1] end
  return fields
end

-- Return the stream's SubscriptionConfigs by output name.
local function load_subscriptions(key)
  local configs = parse_fields(redis.call('HGETALL', get_global_key('subscriptions:' .. key)))
  for output, json in pairs(configs) do configs[output] = cjson.decode(json) end
  return configs
end

-- A full stream pauses its feed, so its batch would never fill.
local function is_batch_full(key, config, queued_bytes)
  return queued_bytes >= config.batch_max_bytes or config.max_length and redis.call('XLEN', key) >= config.max_length
end

-- Schedule the stream's subscriptions after an append that ended at `last_id`.
local function notify_subscriptions(key, last_id, byte_count, oldest_second, now_ms)
  local configs = load_subscriptions(key)
  if not next(configs) then return end
  for output, config in pairs(configs) do
    local subscription_key = get_subscription_key(output, key)
    local queued_bytes = redis.call('HINCRBY', subscription_key, 'queued_bytes', byte_count)
    if not redis.call('HGET', subscription_key, 'held_at_ms') then
      local delay_ms = is_batch_full(key, config, queued_bytes) and 0 or config.batch_timeout_ms
      redis.call('ZADD', get_due_key(output), 'LT', now_ms + delay_ms, key)
    end
  end
  if oldest_second then -- Earlier appends with no older second are confirmed no later than this one.
    local unforwarded_key = get_global_key('unforwarded:' .. key)
    redis.call('ZREMRANGEBYSCORE', unforwarded_key, oldest_second, '+inf')
    redis.call('ZADD', unforwarded_key, oldest_second, last_id)
  end
end
