#!lua flags=allow-oom
-- Acquire or release the lock under which one process writes a feed's records to the log.
--
-- KEYS[1]  the lock
-- ARGV[1]  owner_id     identifies the process, which may reacquire a lock that it failed to release
-- ARGV[2]  ttl_seconds  0 releases the lock
--
-- Returns 1, or 0 if another process holds the lock.

local key, owner_id, ttl_seconds = KEYS[1], ARGV[1], tonumber(ARGV[2])

if (redis.call('GET', key) or owner_id) ~= owner_id then
  -- The remaining TTL grows when Redis's clock moves back.
  if ttl_seconds > 0 then redis.call('EXPIRE', key, ttl_seconds, 'LT') end
  return 0
end
if ttl_seconds > 0 then redis.call('SET', key, owner_id, 'EX', ttl_seconds) else redis.call('DEL', key) end
return 1
