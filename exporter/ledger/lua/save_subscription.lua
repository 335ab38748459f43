#!lua flags=allow-oom
-- Store a forwarder's progress and its dead letters, advance the group, and renew or release the lease.
--
-- KEYS[1]   the stream
-- ARGV[1]   output
-- ARGV[2]   token         fencing token from the claim
-- ARGV[3]   lease_ms
-- ARGV[4]   progress      ForwardProgress as JSON
-- ARGV[5]   batches       the unconfirmed SavedBatches as JSON
-- ARGV[6…]  dead letters  for each: the feed id, then the values of DEAD_LETTER_FIELDS
--
-- Returns 1, or 0 (nothing written) if another forwarder has claimed the subscription or it was removed.
-- A call that is repeated after a lost reply writes nothing.
--
--include forwarding

local DEAD_LETTER_FIELDS = {'body', 'tenant', 'tenant_id', 'source', 'record_key', 'second', 'reason'}

local key, output, token, lease_ms, batches = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[5]
local progress, subscription_key = decode_json(ARGV[4]), get_subscription_key(output, key)
local config = load_subscriptions(key)[output]
local stored_token, save_number, queued_bytes = unpack(redis.call('HMGET', subscription_key, 'token', 'save_number', 'queued_bytes'))
if stored_token ~= token or not config then return 0 end
if progress.save_number <= tonumber(save_number) then return 1 end

local function set_field(name, value)
  if value then redis.call('HSET', subscription_key, name, value) else redis.call('HDEL', subscription_key, name) end
end

local function store_dead_letters()
  local feed_ids = {}
  for first = 6, #ARGV, #DEAD_LETTER_FIELDS + 1 do
    local fields = {}
    for index, name in ipairs(DEAD_LETTER_FIELDS) do fields[2 * index - 1], fields[2 * index] = name, ARGV[first + index] end
    local feed_id = ARGV[first]
    -- `graph-exporter remove` may have deleted the feed while its batch was in flight.
    if config.feed_ids[feed_id] or redis.call('SISMEMBER', get_global_key('feeds'), feed_id) == 1 then
      redis.call('XADD', get_dead_letter_key(feed_id, output), '*', unpack(fields))
      feed_ids[feed_id] = true
    end
  end
  for feed_id, ids in pairs(progress.resolved_dead_letters) do
    call_in_chunks('XDEL', get_dead_letter_key(feed_id, output), ids)
    feed_ids[feed_id] = true
  end
  for feed_id in pairs(feed_ids) do update_dead_letter_count(feed_id, output) end
end

local function release_lease(release)
  local has_retries = next(prune_retries(output, key)) ~= nil
  local is_at_limit = count_dead_letters(output, config) >= config.dead_letter_limit
  local is_held = release.backoff_ms ~= nil or is_at_limit and not has_retries and batches == '[]'
  set_field('token', nil)
  set_field('held_at_ms', is_held and now_ms)
  set_field('is_at_limit', is_at_limit and 1)
  if not get_next_entry_ms(key, progress.cursor_id) then
    set_field('queued_bytes', nil)
    if is_stream(key) then set_field('cursor_offset', parse_fields(redis.call('XINFO', 'STREAM', key))['entries-added']) end
  end
  local due_ms = is_held and now_ms + (release.backoff_ms or lease_ms)
    or compute_due_ms(output, key, config, load_subscription(output, key))
  if due_ms then -- No earlier than now, so that the output's other streams go first.
    redis.call('ZADD', get_due_key(output), math.max(due_ms, now_ms), key)
  else
    redis.call('ZREM', get_due_key(output), key)
  end
end

advance_group(output, key, progress.confirmed_id, progress.cursor_offset - progress.batched_count)
store_dead_letters()
redis.call(
  'HSET', subscription_key, 'save_number', progress.save_number, 'confirmed_id', progress.confirmed_id,
  'cursor_id', progress.cursor_id, 'cursor_offset', progress.cursor_offset, 'batched_count', progress.batched_count,
  'queued_bytes', math.max(0, (tonumber(queued_bytes) or 0) - progress.batched_bytes),
  'failure_count', progress.failure_count, 'held_at_ms', now_ms
)
set_field('batches', batches ~= '[]' and batches)
if progress.error or progress.failure_count == 0 then set_field('error', progress.error) end
if next(progress.accepted_counts) then set_field('confirmed_at_ms', now_ms) end
for feed_id, count in pairs(progress.accepted_counts) do
  select_feed(feed_id)
  -- A feed whose counters are damaged is repaired elsewhere. One that was removed gets no new key.
  if redis.call('EXISTS', KEYS[1]) == 1 then redis.pcall('HINCRBY', get_feed_key('counters'), 'forwarded:' .. output, count) end
end
prune_unforwarded(key)
if progress.release then release_lease(progress.release) else redis.call('ZADD', get_due_key(output), now_ms + lease_ms, key) end
return 1
