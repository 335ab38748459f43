#!lua flags=allow-oom
-- Have the output's forwarder send a feed's dead letters again. Each stays until it is confirmed.
--
-- KEYS[1]  the feed's stream
-- ARGV[1]  feed_id
-- ARGV[2]  output
--
-- Returns the number of dead letters, or 0 if the output has no subscription to the stream.
--
--include forwarding

local key, feed_id, output = KEYS[1], ARGV[1], ARGV[2]
local dead_letter_key = get_dead_letter_key(feed_id, output)
local newest = redis.call('XREVRANGE', dead_letter_key, '+', '-', 'COUNT', 1)[1]
if not newest or not load_subscriptions(key)[output] then return 0 end
redis.call('HSET', get_retries_key(output, key), feed_id, newest[1])
mark_subscription_due(output, key)
return redis.call('XLEN', dead_letter_key)
