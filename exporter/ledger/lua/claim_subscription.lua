#!lua flags=allow-oom
-- Lease the output's stream that has been due longest. An expired lease is due.
--
-- ARGV[1]  output
-- ARGV[2]  token       random; it fences the saves
-- ARGV[3]  lease_ms
-- ARGV[4]  is_message  1 if a task message led to this call
--
-- Returns nil if no stream is due; or a SubscriptionLease, its StreamConfig and its SavedBatches, each as JSON.
--
--include forwarding

local output, token, lease_ms = ARGV[1], ARGV[2], tonumber(ARGV[3])
local due_key = get_due_key(output)

local function find_due_stream()
  while true do
    local key = redis.call('ZRANGE', due_key, '-inf', now_ms, 'BYSCORE', 'LIMIT', 0, 1)[1]
    if not key then return nil end
    local config, stream_config = load_subscriptions(key)[output], redis.call('HGET', get_global_key('forwarded_streams'), key)
    local key_type = redis.pcall('TYPE', key).ok
    if config and stream_config and (key_type == 'stream' or key_type == 'none') then return key, config, stream_config end
    redis.call('ZREM', due_key, key)
  end
end

if ARGV[4] == '1' then redis.call('DEL', get_global_key('output:' .. output .. ':message')) end
local key, config, stream_config = find_due_stream()
if not key then return nil end

local subscription, subscription_key = load_subscription(output, key), get_subscription_key(output, key)
local cursor_id, cursor_offset = subscription.cursor_id or FIRST_ID, tonumber(subscription.cursor_offset) or 0
if is_stream(key) then -- Someone may have trimmed the stream, or deleted it.
  local stream = parse_fields(redis.call('XINFO', 'STREAM', key))
  if is_id_after(cursor_id, stream['last-generated-id']) then cursor_id = FIRST_ID end
  if cursor_offset > stream['entries-added'] or is_id_after(stream['recorded-first-entry-id'], cursor_id) then
    cursor_offset = stream['entries-added'] - stream.length
  end
end

redis.call('HSET', subscription_key, 'token', token, 'save_number', 0, 'held_at_ms', now_ms)
redis.call('ZADD', due_key, now_ms + lease_ms, key)
local lease = cjson.encode({
  output_name = output, stream_key = key, token = token, lease_ms = lease_ms, feed_ids = config.feed_ids,
  cursor_id = cursor_id, cursor_offset = cursor_offset, failure_count = tonumber(subscription.failure_count),
  dead_letter_room = config.dead_letter_limit - count_dead_letters(output, config),
  retries = prune_retries(output, key),
  tenant_aliases = parse_fields(redis.call('HGETALL', get_global_key('tenant_aliases'))),
})
return {lease, stream_config, subscription.batches or '[]'}
