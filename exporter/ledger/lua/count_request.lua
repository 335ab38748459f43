#!lua flags=allow-oom
-- Count a request, and track since when every request was throttled.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  status        the HTTP status code, or "error" if there was no response
-- ARGV[2]  is_throttled  1 or 0
--
-- Returns nothing.
--
--include base

if redis.call('EXISTS', KEYS[1]) == 0 then return end -- The feed was removed during the request.
increment_counter('requests:' .. ARGV[1], 1)
if ARGV[1] == '200' then
  set_counter('progress_at', now)
  redis.call('HDEL', get_feed_key('counters'), 'throttled_since')
elseif ARGV[2] == '1' then
  redis.call('HSETNX', get_feed_key('counters'), 'throttled_since', now)
end
