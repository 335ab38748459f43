#!lua flags=allow-oom
-- Record what a running worker has not applied of its config file, and count its reloads.
--
-- The global hash `reload_reports` maps a worker_id to "<expiry (ms)> <ReloadReport as JSON>".
--
-- ARGV[1]  worker_id
-- ARGV[2]  report        ReloadReport as JSON; empty if the worker has applied the whole file
-- ARGV[3]  ttl_ms
-- ARGV[4]  has_reloaded  1 if it has changed its feeds since its last call
--
-- Returns the number of reloads by all workers.
--
--include base

local key, worker_id, report, ttl_ms = get_global_key('reload_reports'), ARGV[1], ARGV[2], tonumber(ARGV[3])
local fields = read_scheduler_key('HGETALL', key)
for i = 1, #fields, 2 do
  local remaining_ms = (tonumber(string.match(fields[i + 1], '^%d+')) or 0) - now_ms
  if fields[i] == worker_id or remaining_ms <= 0 or remaining_ms > MAX_HEARTBEAT_TTL_MS then
    redis.call('HDEL', key, fields[i])
  end
end
if report ~= '' then
  redis.call('HSET', key, worker_id, string.format('%d %s', now_ms + ttl_ms, report))
  redis.call('PEXPIRE', key, ttl_ms)
end
if ARGV[4] == '1' then return redis.call('HINCRBY', get_global_key('meta'), 'reload_count', 1) end
return tonumber(redis.call('HGET', get_global_key('meta'), 'reload_count')) or 0
