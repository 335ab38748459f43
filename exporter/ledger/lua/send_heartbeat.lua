#!lua flags=allow-oom
-- Record that a worker is running, with its settings and in its roles.
--
-- ARGV[1]  worker_id
-- ARGV[2]  config_id
-- ARGV[3]  ttl_ms     0 to remove the worker
-- ARGV[4]  slot_count how many fetch tasks it runs at a time
-- ARGV[5…] roles      task queue names, or "beat"
--
-- Returns nothing.
--
--include base

local LOST_WORKER_TTL_MS = 15 * 60 * 1000 -- An expired heartbeat stays this long, for the alert.

local worker_id, ttl_ms = ARGV[1], tonumber(ARGV[3])

local function update_member(key, member)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now_ms - LOST_WORKER_TTL_MS)
  redis.call('ZREMRANGEBYSCORE', key, now_ms + MAX_HEARTBEAT_TTL_MS, '+inf')
  if ttl_ms > 0 then redis.call('ZADD', key, 'GT', now_ms + ttl_ms, member) else redis.call('ZREM', key, member) end
end

if ARGV[4] ~= '0' then update_member(get_global_key('slots'), ARGV[4] .. ' ' .. worker_id) end
for i = 5, #ARGV do update_member(get_global_key('heartbeats'), ARGV[i] .. ' ' .. worker_id) end
local config_key = get_global_key('config:' .. ARGV[2])
update_member(config_key, worker_id)
redis.call('PEXPIRE', config_key, LOST_WORKER_TTL_MS)
