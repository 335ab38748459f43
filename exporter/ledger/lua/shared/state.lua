-- A feed's state, and the map of its keys. KEYS[1] is the state's key and the prefix of the others:
--
--   (none)          string: the state, as JSON
--   ranges          hash: start -> pending range, as JSON; see ranges.lua
--   index:all       zset: the start of every range, scored by its stop
--   index:live      zset: unread ranges that the watermark passed, scored by start
--   index:backfill  zset: the other unread ranges, scored by start
--   index:reread    zset: ranges that were read, scored by when their last re-read is due
--   index:failed    zset: ranges that have an error, scored by start
--   due:<class>     zset: unleased ranges of a priority class, scored by due time (ms)
--   leases          zset: leased ranges, scored by expiry (ms)
--   page:<id>       list: a staged page; see batches.lua
--   digests:*       see digests.lua
--   out_of_range    zset: see digests.lua
--   gaps            zset: see gaps.lua
--   counters        hash: counters for status and metrics, and copies of values for rebuild.lua
--   day_counts      hash: see day_counts.lua
--   blocked         string with a TTL: why the record queue takes nothing now
--
-- The state's fields. Times are epoch seconds unless the name ends in `_ms`:
--
--   format               see base.lua
--   generation_id        random, so that a worker can detect that the feed was created again
--   config, config_id    `FeedConfig` of models.py, and the id of the settings that it is from
--   conflict             {config_id, queue, since}: running settings with another destination
--   former_queues        key -> the QueueConfig of an earlier destination, which may still have records
--   identities           [{start, identity}]: the record identity that applies from each time
--   start_time           the feed's first second
--   previous_start_time  its value before Redis lost the feed, if that has happened
--   early_ranges         [{start, stop}]: replayed time before start_time
--   watermark            the first second that is not yet enqueued
--   read_until           the end of the newest time that has been read
--   oldest_pending       the oldest pending second at the last save
--   gaps_start, gaps_stop   copies of those counters; see gaps.lua
--   retention_start      the source has reported that it retains nothing before this second
--   long_retention_at    when a record last proved more than the minimum retention
--   backfill_at          when an operator last asked for older time
--   advanced_at          when map_streams last ran
--   created_at           when this state was created
--   max_time             the latest time that Redis's clock has shown
--   clock_skew_seconds   set while Redis's clock is ahead of the source's; negative if it is behind
--   is_paused, is_replay_copy
--   is_unconfigured      its digests expire; see digest_expiry.lua
--   is_bounded           the watermark never advances; see create_bounded_feed.lua
--   slice_seconds        priority class -> the slice length that a claim takes from a long range
--   last_class           of the last slice that was not live
--   lookback_start, covered   see lookback.lua
--   replays              see arrivals.lua
--   coverage_start, subscribed_at_ms   see outages.lua
--   request_volume       as volume, but counts pages; only where slices select by arrival
--   volume               {seconds, record_count} of recent live reads
--   activity, silence_start   see silence.lua
--   succeeded_at_ms, failure_count, failed_at_ms, failed_start, retry_at_ms, error, error_scope
--                        see failures.lua
--
--include slots

local PRIORITY_CLASSES = {'live', 'reread', 'backlog'}
local INDEX_NAMES = {
  'index:all', 'index:live', 'index:backfill', 'index:reread', 'index:failed',
  'due:live', 'due:reread', 'due:backlog', 'leases',
}

local state
local unsaved -- {start, stop}: the bounds of the ranges that this script has deleted since the last save.

-- Set `state`, and return it and its JSON. It is nil if the feed does not exist.
local function load_state()
  local json = redis.call('GET', KEYS[1])
  unsaved, state = nil, decode_json(json)
  if state and state.format ~= FORMAT then error({err = 'DAMAGED the feed is not in format ' .. FORMAT}) end
  return state, json
end

local function create_state(config, generation_id, start_time)
  state = {
    format = FORMAT, generation_id = generation_id, config = config,
    identities = {{start = 0, identity = config.identity}},
    start_time = start_time, watermark = start_time, read_until = 0, early_ranges = {},
    retention_start = 0, backfill_at = 0, advanced_at = now, created_at = now, max_time = now, lookback_start = 0,
    slice_seconds = {live = 2 * config.streams * config.stream_frame, reread = 3600, backlog = 3600},
    volume = {seconds = 0, record_count = 0},
    succeeded_at_ms = 0, failure_count = 0,
  }
end

local function get_oldest_pending()
  local _, start = get_lowest_score('index:all')
  return tonumber(start) or state.watermark
end

local function schedule_poll(poll_at_ms)
  redis.call('ZADD', get_global_key('due'), poll_at_ms, state.config.id)
end

-- Redis does not roll a failed script back. Until save_state, these counters tell rebuild.lua which
-- time the script may have deleted without enqueuing it again.
local function mark_unsaved(range)
  unsaved = unsaved or {start = range.start, stop = range.stop}
  unsaved.start, unsaved.stop = math.min(unsaved.start, range.start), math.max(unsaved.stop, range.stop)
  redis.call('HSET', get_feed_key('counters'), 'unsaved_start', unsaved.start, 'unsaved_stop', unsaved.stop)
end

-- Save the state, and have the next dispatch look at the feed.
local function save_state()
  state.oldest_pending, state.max_time = get_oldest_pending(), math.max(state.max_time, now)
  if get_counter('is_intact') then
    state.gaps_start, state.gaps_stop = get_counter('gaps_start'), get_counter('gaps_stop')
  end
  redis.call('SET', KEYS[1], cjson.encode(state))
  if unsaved then redis.call('HDEL', get_feed_key('counters'), 'unsaved_start', 'unsaved_stop') end
  unsaved = nil
  redis.call('HSET', get_feed_key('counters'), 'start_time', state.start_time, 'watermark', state.watermark)
  schedule_poll(now_ms)
end

local function register_feed()
  redis.call('SADD', get_global_key('feeds'), state.config.id)
  redis.call('HSET', get_global_key('meta'), 'format', FORMAT)
  redis.call('HSET', get_feed_key('counters'), 'is_intact', 1, 'progress_at', now)
end

local function unregister_feed(feed_id)
  redis.call('SREM', get_global_key('feeds'), feed_id)
  redis.call('ZREM', get_global_key('due'), feed_id)
  vacate_feed_slots(feed_id)
end

-- Delete a feed that has no digests and no staged pages.
local function delete_feed()
  for _, name in ipairs({'ranges', 'out_of_range', 'gaps', 'counters', 'day_counts', unpack(INDEX_NAMES)}) do
    redis.call('UNLINK', get_feed_key(name))
  end
  redis.call('UNLINK', KEYS[1])
  unregister_feed(state.config.id)
end

local function is_config_running(config_id)
  return config_id ~= nil
    and redis.call('ZCOUNT', get_global_key('config:' .. config_id), now_ms, now_ms + MAX_HEARTBEAT_TTL_MS) > 0
end

-- Whether a running worker has the feed. `own_config_id` is the caller's, which may have no heartbeat.
local function is_feed_active(own_config_id)
  if state.is_replay_copy or (state.config_id and state.config_id == own_config_id) then return true end
  return is_config_running(state.config_id)
end

local function get_period()
  return state.config.streams * state.config.stream_frame
end

local function get_last_delay()
  return state.config.read_delays[#state.config.read_delays]
end

-- Return {seconds, record_count} with a read added, scaled down to cover at most ten periods.
local function add_to_moving_sum(sum, seconds, record_count)
  local scale = math.min(1, 10 * get_period() / (sum.seconds + seconds))
  return {seconds = (sum.seconds + seconds) * scale, record_count = (sum.record_count + record_count) * scale}
end
