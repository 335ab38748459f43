#!lua flags=allow-oom
-- Record that a running worker has these outputs.
--
-- ARGV[1]   is_forwarder  1 if it serves graph.forward
-- ARGV[2…]  filters       OutputFilter as JSON
--
-- Returns nothing.
--
--include base

local FILTER_TTL_MS = 10 * 1000
local FORWARDER_TTL_MS = 20 * 1000 -- Longer, so that a removed output is deleted before it is reported.

local function update_member(key, member, ttl_ms)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now_ms)
  redis.call('ZREMRANGEBYSCORE', key, now_ms + MAX_HEARTBEAT_TTL_MS, '+inf')
  redis.call('ZADD', key, now_ms + ttl_ms, member)
end

for index = 2, #ARGV do
  update_member(get_global_key('output_filters'), ARGV[index], FILTER_TTL_MS)
  if ARGV[1] == '1' then update_member(get_global_key('forwarders'), decode_json(ARGV[index]).name, FORWARDER_TTL_MS) end
end
