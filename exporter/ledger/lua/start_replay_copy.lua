#!lua
-- Deliver a time range to another key, through a temporary feed. shared/claims.lua deletes that feed.
--
-- KEYS[1]  the temporary feed's state
-- ARGV[1]  config  FeedConfig, as JSON
-- ARGV[2]  start
-- ARGV[3]  stop
--
-- Returns the seconds enqueued, and the seconds left out because they have expired.
--
--include ranges
--include integrity
--include arrivals
--include replay

local config = decode_json(ARGV[1])
local start, stop, expired_seconds = clamp_replay(tonumber(ARGV[2]), tonumber(ARGV[3]), config)
if start >= stop then return {0, expired_seconds} end

if not load_intact_state() then create_state(config, tostring(now_ms), start) end
state.config, state.is_replay_copy, state.retention_start = config, true, 0
state.start_time, state.watermark = math.min(state.start_time, start), math.max(state.watermark, stop)
remove_seconds(start, stop)
if is_sliced_by_arrival() then start_arrival_replay(start, stop) else delete_digests(start, stop) end
redis.call('ZREMRANGEBYSCORE', get_feed_key('out_of_range'), '(' .. start, stop)
enqueue_backlog(start, stop, 'replay')
register_feed()
save_state()
return {stop - start, expired_seconds}
