#!lua flags=allow-oom
-- Delete a feed's last keys, its entries in the global keys, and what no other feed uses.
--
-- KEYS[1]   the feed's state
-- KEYS[2…]  the other keys to delete
-- ARGV[1]   feed_id
-- ARGV[2]   references  `_References` of ledger/removal.py, as JSON
--
-- Returns 1, or 0 (nothing written) if a running worker has the feed.
--
--include removal
--include wait_queue
--include forwarding

local feed_id, references = ARGV[1], decode_json(ARGV[2])

-- Other feeds of the stream keep its subscriptions. An empty digest makes a worker write each again.
local function leave_stream(key)
  for output, config in pairs(load_subscriptions(key)) do
    config.feed_ids[feed_id], config.digest = nil, ''
    redis.call('HDEL', get_retries_key(output, key), feed_id)
    redis.call('HSET', get_global_key('subscriptions:' .. key), output, cjson.encode(config))
    if not next(config.feed_ids) then delete_subscription(output, key) end
  end
  local streams_key = get_global_key('forwarded_streams')
  local stream_config = decode_json(redis.call('HGET', streams_key, key))
  if stream_config and next(load_subscriptions(key)) then
    stream_config.feeds[feed_id] = nil
    redis.call('HSET', streams_key, key, cjson.encode(stream_config))
  else
    redis.call('HDEL', streams_key, key)
  end
end

local function delete_fields_with_value(key, value)
  for field, stored_value in pairs(parse_fields(redis.call('HGETALL', key))) do
    if stored_value == value then redis.call('HDEL', key, field) end
  end
end

if is_feed_configured() then return 0 end
for _, key in ipairs(references.stream_keys) do leave_stream(key) end
for _, bucket_id in ipairs(references.bucket_ids) do
  redis.call('ZREM', get_waiters_key(bucket_id), references.bucket_ids[1] .. ' ' .. feed_id)
  mark_bucket_runnable(bucket_id)
end
if references.unused_tenant then
  delete_fields_with_value(get_global_key('tenant_owners'), references.unused_tenant)
  delete_fields_with_value(get_global_key('tenant_aliases'), references.unused_tenant)
end
redis.call('ZREMRANGEBYSCORE', get_global_key('output_filters'), '-inf', now_ms)
redis.call('HDEL', get_global_key('blocked'), feed_id)
unregister_feed(feed_id)
delete_listed_keys()
redis.call('UNLINK', KEYS[1])
return 1
