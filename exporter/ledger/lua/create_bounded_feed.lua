#!lua
-- Create a feed that reads one time range, and whose watermark never advances.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  config  FeedConfig, as JSON
-- ARGV[2]  start
-- ARGV[3]  stop
--
-- Returns nothing. Writes nothing if the feed exists.
--
--include ranges

if load_state() then return end
local config, start, stop = decode_json(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
create_state(config, tostring(now_ms), start)
state.watermark, state.is_bounded, state.backfill_at = stop, true, now
state.slice_seconds.backlog = config.max_slice_seconds -- A quiet feed is then one request.
enqueue_backlog(start, stop, 'backfill')
register_feed()
save_state()
