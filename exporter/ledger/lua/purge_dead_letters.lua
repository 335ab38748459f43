#!lua flags=allow-oom
-- Delete a feed's dead letters of one output, and end the output's pause at the limit.
--
-- KEYS[1]  the feed's stream
-- ARGV[1]  feed_id
-- ARGV[2]  output
-- ARGV[3]  max_count  the oldest are deleted; the operator has not confirmed any that came later
--
-- Returns the number of deleted dead letters.
--
--include forwarding

local key, feed_id, output = KEYS[1], ARGV[1], ARGV[2]
local dead_letter_key = get_dead_letter_key(feed_id, output)
local count = redis.call('XTRIM', dead_letter_key, 'MAXLEN', math.max(0, redis.call('XLEN', dead_letter_key) - ARGV[3]))
update_dead_letter_count(feed_id, output)
mark_subscription_due(output, key)
return count
