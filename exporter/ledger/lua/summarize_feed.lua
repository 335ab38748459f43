#!lua flags=no-writes
-- Read what a worker monitors of a feed.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  config_id  of the worker's settings
-- ARGV[2]  feed_id
--
-- Returns a FeedSummary as JSON, or nil if the feed is absent.
--
--include integrity
--include queue
--include gaps

-- A malformed key raises an error here, even if the state is absent, so that it is repaired.
local is_intact = is_feed_intact()
find_gaps(0, '+inf')
local is_registered = redis.call('SISMEMBER', get_global_key('feeds'), ARGV[2]) == 1
if not load_state() then
  if is_registered and not get_counter('watermark') then error({err = 'DAMAGED the keys of the feed were deleted'}) end
  return nil
end
local config = state.config
local queue_length = inspect_queue(config.queue).length
return cjson.encode({
  config = config,
  config_id = state.config_id,
  generation_id = state.generation_id,
  start_time = math.min(state.start_time, state.previous_start_time or state.start_time),
  watermark = state.watermark,
  oldest_pending = get_oldest_pending(),
  has_dead_letters = redis.call('EXISTS', get_feed_key('dead_letter_counts')) == 1,
  baseline = state.activity and cjson.encode({
    activity = state.activity, silence_start = state.silence_start, newest_record_at = get_counter('newest_record_at'),
  }),
  is_paused = state.is_paused,
  is_unconfigured = state.is_unconfigured,
  is_replay_copy = state.is_replay_copy,
  is_active = is_feed_active(ARGV[1]),
  has_conflict = state.conflict and is_config_running(state.conflict.config_id),
  needs_repair = not is_intact or has_clock_gone_back() or not is_registered,
  queue_length = queue_length,
  consumed_count = compute_progress(config.queue.key, queue_length, 0),
})
