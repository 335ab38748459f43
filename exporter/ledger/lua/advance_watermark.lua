#!lua flags=allow-oom
-- Move an active feed's watermark to now - timelag, and enqueue the time that it passes.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  config_id  of the worker's settings
--
-- Returns nothing.
--
--include ranges
--include integrity
--include queue

local MAX_LIVE_PERIODS = 10

if not load_intact_state() or not is_feed_active(ARGV[1]) then return end
local config = state.config
local stop = now - config.timelag

if stop > state.watermark and not state.is_replay_copy and not state.is_bounded then
  local live = {start = state.watermark, stop = stop, priority_class = 'live', delay = 0}
  enqueue_range(live)
  state.watermark = stop
end

-- Time stays live for two periods, or for longer while one slice can take all of it.
local live_start = stop - math.max(2 * get_period(), math.min(state.slice_seconds.live, MAX_LIVE_PERIODS * get_period()))
for _, id in ipairs(redis.call('ZRANGE', get_feed_key('due:live'), 0, -1)) do
  local range = load_range(id)
  if range and range.start < live_start then
    delete_range(range)
    local split_at = math.min(range.stop, stop - get_period())
    if split_at < range.stop then add_range(copy_range(range, split_at, range.stop)) end
    range.stop, range.priority_class, range.split_count, range.sort_key = split_at, 'backlog', nil, nil
    enqueue_range(range)
  end
end

redis.call('ZREMRANGEBYSCORE', get_feed_key('out_of_range'), '-inf', '(' .. now - config.retention_seconds)
record_progress(config.queue.key, inspect_queue(config.queue).length, 0)
state.advanced_at = now
save_state()
