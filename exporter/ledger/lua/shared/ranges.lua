-- Pending ranges: the time that awaits a read. They never overlap, so a range's start is its id.
--
--   start, stop       epoch seconds, half-open
--   priority_class    live, reread or backlog
--   delay             the pending re-read, in seconds; 0 for a first read
--   kind              of a first read that the watermark did not enqueue:
--                       backfill  an operator asked for it
--                       optional  the default start, or a replay before start_time: its expiry is no gap
--                       replay    it was delivered before: its expiry is no loss
--   resumed_at        re-read delays count from this time instead of from `start`; see silence.lua
--   sort_key          the range is due as if it were a first read that starts here
--   split_count       set on the parts of a dense slice: how many more to split off if it is dense too
--   is_isolated       it failed while other slices succeeded
--   attempt_count, first_attempt_at_ms   its claims so far
--   failure_count, expiry_count, error, retry_at_ms   see failures.lua
--   lease             see leases.lua
--
--include state

-- A re-read is due a fifth of its delay late, so that one request serves adjacent seconds too.
local REREAD_DELAY_FACTOR = 1.2

local function load_range(start)
  return start and decode_json(redis.call('HGET', get_feed_key('ranges'), start))
end

local function get_reread_due_at(range, delay)
  return (range.resumed_at or range.start) + 1 + delay * REREAD_DELAY_FACTOR
end

local function get_due_at_ms(range)
  local due_at = range.sort_key or range.start -- In the past, so the oldest range is claimed first.
  if range.delay > 0 and not range.sort_key then due_at = get_reread_due_at(range, range.delay) end
  return math.max(math.floor(due_at * 1000), range.retry_at_ms or 0)
end

local function get_read_index(range)
  return range.delay > 0 and 'index:reread' or range.kind and 'index:backfill' or 'index:live'
end

local function get_schedule_index(range)
  return range.lease and 'leases' or 'due:' .. range.priority_class
end

local function save_range(range)
  redis.call('HSET', get_feed_key('ranges'), range.start, cjson.encode(range))
  local score = range.lease and range.lease.expires_at_ms or get_due_at_ms(range)
  redis.call('ZADD', get_feed_key(get_schedule_index(range)), score, range.start)
end

local function add_range(range)
  save_range(range)
  local read_score = range.start
  if range.delay > 0 then
    read_score = math.floor(get_reread_due_at(range, math.max(range.delay, get_last_delay())))
  end
  redis.call('ZADD', get_feed_key(get_read_index(range)), read_score, range.start)
  redis.call('ZADD', get_feed_key('index:all'), range.stop, range.start)
  if range.error then redis.call('ZADD', get_feed_key('index:failed'), range.start, range.start) end
  increment_counter('pending:' .. range.priority_class, range.stop - range.start)
end

local function end_lease(range)
  for page_id in pairs(range.lease and range.lease.staged_pages or {}) do
    redis.call('UNLINK', get_feed_key('page:' .. page_id))
  end
  if range.lease and range.lease.token then vacate_slot(range.lease) end
  range.lease = nil
end

-- Delete a range from the ledger. That ends its lease, and deletes the lease's staged pages.
local function delete_range(range)
  mark_unsaved(range)
  redis.call('HDEL', get_feed_key('ranges'), range.start)
  for _, index in ipairs({'index:all', 'index:failed', get_read_index(range), get_schedule_index(range)}) do
    redis.call('ZREM', get_feed_key(index), range.start)
  end
  increment_counter('pending:' .. range.priority_class, range.start - range.stop)
  end_lease(range)
end

-- Return a range with other bounds that awaits the same read, without the attempt history.
local function copy_range(range, start, stop)
  return {
    start = start, stop = stop, priority_class = range.priority_class, delay = range.delay,
    kind = range.kind, resumed_at = range.resumed_at, sort_key = range.resumed_at and range.sort_key,
  }
end

-- Return the ranges that overlap [start, stop), oldest first.
local function find_ranges(start, stop)
  local ranges = {}
  local ids = redis.call('ZRANGE', get_feed_key('index:all'), '(' .. start, stop, 'BYSCORE')
  ids[#ids + 1] = redis.call('ZRANGE', get_feed_key('index:all'), '(' .. stop, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1]
  for _, id in ipairs(ids) do
    if tonumber(id) < stop then ranges[#ranges + 1] = load_range(id) end
  end
  return ranges
end

-- Whether a range is claimed with the bounds that it has, and is never merged.
local function has_fixed_bounds(range)
  return range.split_count or range.is_isolated or range.lease
end

-- A deferred re-read that has just been done must not merge with one that is due: it would be due again.
local function have_same_schedule(older, newer)
  if not older.resumed_at or not newer.resumed_at then return older.resumed_at == newer.resumed_at end
  return (older.sort_key == nil) == (newer.sort_key == nil) and math.abs(older.resumed_at - newer.resumed_at) <= older.delay
end

local function can_merge(older, newer)
  return older and newer and older.delay == newer.delay and older.kind == newer.kind
    and older.priority_class == newer.priority_class and have_same_schedule(older, newer)
    and not has_fixed_bounds(older) and not has_fixed_bounds(newer)
end

local function merge_ranges(older, newer)
  local function count_failures(range) return (range.failure_count or 0) + (range.expiry_count or 0) end
  local merged = count_failures(newer) > count_failures(older) and newer or older
  merged.resumed_at = older.resumed_at and math.max(older.resumed_at, newer.resumed_at) -- No last read may be early.
  merged.start, merged.stop = older.start, newer.stop
  return merged
end

-- Add a range, merged with the adjacent ranges that await the same read.
local function enqueue_range(range)
  local older = load_range(redis.call('ZRANGE', get_feed_key('index:all'), range.start, range.start, 'BYSCORE')[1])
  local newer = load_range(range.stop)
  if can_merge(older, range) then
    delete_range(older)
    range = merge_ranges(older, range)
  end
  if can_merge(range, newer) then
    delete_range(newer)
    range = merge_ranges(range, newer)
  end
  add_range(range)
end

-- Enqueue a first read of the seconds of [start, stop) that are not pending yet. Return their count.
local function enqueue_backlog(start, stop, kind)
  if start >= stop then return 0 end
  local added_seconds = 0
  for _, interval in ipairs(subtract_intervals(start, stop, find_ranges(start, stop))) do
    enqueue_range({start = interval.start, stop = interval.stop, priority_class = 'backlog', delay = 0, kind = kind})
    added_seconds = added_seconds + interval.stop - interval.start
  end
  return added_seconds
end

-- Remove the seconds [start, stop) from the ledger, and return them as ranges.
local function remove_seconds(start, stop)
  local removed = {}
  for _, range in ipairs(find_ranges(start, stop)) do
    delete_range(range)
    if range.start < start then add_range(copy_range(range, range.start, start)) end
    if range.stop > stop then add_range(copy_range(range, stop, range.stop)) end
    removed[#removed + 1] = copy_range(range, math.max(range.start, start), math.min(range.stop, stop))
  end
  return removed
end

-- Move start_time back, enqueue the time that no replay has covered, and return its seconds.
local function extend_start_time(start_time, kind)
  local stop, added_seconds = state.start_time, 0
  if start_time >= stop then return 0 end
  if stop >= state.watermark and stop > now - state.config.timelag then -- The old start is in the future.
    state.watermark = math.max(start_time, now - state.config.timelag)
    stop = state.watermark
  end
  for _, interval in ipairs(subtract_intervals(start_time, stop, state.early_ranges)) do
    added_seconds = added_seconds + enqueue_backlog(interval.start, interval.stop, kind)
  end
  state.start_time = start_time
  if kind == 'backfill' then state.backfill_at = now end
  return added_seconds
end
