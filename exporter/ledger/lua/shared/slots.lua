-- The pool slots that fetch tasks occupy, from the dispatch of their message to their end. Global keys:
--
--   slots              zset: "<slot count> <worker_id>" of each fetch worker, scored by expiry (ms)
--   fetching           zset: "<token> <feed id>" of the leases that occupy a slot, scored by expiry (ms)
--   fetching:<tenant>  zset: those of one tenant
--
--include base

local function get_slot_keys(feed_id)
  return {get_global_key('fetching'), get_global_key('fetching:' .. string.match(feed_id, '^[^/]*'))}
end

local function occupy_slot(lease)
  for _, key in ipairs(get_slot_keys(lease.feed_id)) do
    redis.call('ZADD', key, lease.expires_at_ms, lease.token .. ' ' .. lease.feed_id)
  end
end

local function vacate_slot(lease)
  for _, key in ipairs(get_slot_keys(lease.feed_id)) do redis.call('ZREM', key, lease.token .. ' ' .. lease.feed_id) end
end

-- Vacate the slots of all of a feed's leases, without reading its keys.
local function vacate_feed_slots(feed_id)
  for _, member in ipairs(read_scheduler_key('ZRANGE', get_slot_keys(feed_id)[2], 0, -1)) do
    local token, member_feed_id = string.match(member, '(%S+) (.*)')
    if member_feed_id == feed_id then vacate_slot({token = token, feed_id = feed_id}) end
  end
end

local function count_tenant_slots(feed_id)
  return read_scheduler_key('ZCOUNT', get_slot_keys(feed_id)[2], now_ms, '+inf')
end

local function count_free_slots()
  local slot_count = 0
  for _, member in ipairs(read_scheduler_key('ZRANGE', get_global_key('slots'), now_ms, '+inf', 'BYSCORE')) do
    slot_count = slot_count + string.match(member, '%d+')
  end
  local occupied_count = read_scheduler_key('ZCARD', get_global_key('fetching'))
  return slot_count - occupied_count + redis.call('ZREMRANGEBYSCORE', get_global_key('fetching'), '-inf', now_ms)
end
