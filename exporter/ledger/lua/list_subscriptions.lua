#!lua flags=no-writes
-- Read which subscriptions exist, and which outputs the running workers have.
--
-- Returns a list of [stream key, StreamConfig as JSON, the fields of subscriptions:<key>], and a list
-- of OutputFilter as JSON.
--
--include forwarding

local streams = {}
for key, json in pairs(parse_fields(redis.call('HGETALL', get_global_key('forwarded_streams')))) do
  streams[#streams + 1] = {key, json, redis.call('HGETALL', get_global_key('subscriptions:' .. key))}
end
return {streams, redis.call('ZRANGE', get_global_key('output_filters'), now_ms, now_ms + MAX_HEARTBEAT_TTL_MS, 'BYSCORE')}
