-- The feeds that have a request to send, in the order in which they are served. Global keys:
--
--   bucket:<id>:waiters  zset: "<tenant bucket id> <feed id>", scored by rank, then by arrival. A
--                        feed waits in its outermost bucket: the app's, or else the tenant's.
--   runnable             zset: buckets that may be able to serve a waiter, scored as their first one
--   sleeping             zset: the other buckets that have waiters, scored by when they can (ms)
--
--include state

local LIVE_RANK = 0
local OVERDUE_RANK = 1 -- Last re-reads, and live time that has fallen behind.
local BACKGROUND_RANK = 2 -- Intermediate re-reads and backfills, which get the quota that is left.
local RANK_WEIGHT = 1e13 -- Above any arrival time in milliseconds.

local function get_waiters_key(bucket_id)
  return get_global_key('bucket:' .. bucket_id .. ':waiters')
end

local function get_queue_bucket_id()
  return state.config.buckets[#state.config.buckets].id
end

local function get_first_score(key)
  return tonumber(read_scheduler_key('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

-- Have the next dispatch look at this bucket, if it has waiters.
local function wake_bucket(bucket_id)
  local score = get_first_score(get_waiters_key(bucket_id))
  redis.call('ZREM', get_global_key('sleeping'), bucket_id)
  if score then
    redis.call('ZADD', get_global_key('runnable'), score, bucket_id)
  else
    redis.call('ZREM', get_global_key('runnable'), bucket_id)
  end
end

-- Make the feed wait with `rank`, or stop waiting if that is nil. It keeps its position in a rank.
-- Return whether it has started to wait.
local function set_waiter_rank(rank)
  local bucket_id = get_queue_bucket_id()
  local key, member = get_waiters_key(bucket_id), state.config.buckets[1].id .. ' ' .. state.config.id
  local score = tonumber(read_scheduler_key('ZSCORE', key, member))
  if not rank and not score then return end
  if not rank then
    redis.call('ZREM', key, member)
  elseif not score or math.floor(score / RANK_WEIGHT) ~= rank or score % RANK_WEIGHT > now_ms then
    redis.call('ZADD', key, rank * RANK_WEIGHT + now_ms, member)
  end
  wake_bucket(bucket_id)
  return not score
end

-- Whether more urgent work waits for the feed's quota, or for a worker's slot.
local function is_outranked(rank)
  local best_score = math.min(
    get_first_score(get_waiters_key(get_queue_bucket_id())) or math.huge,
    get_first_score(get_global_key('runnable')) or math.huge
  )
  return best_score < rank * RANK_WEIGHT
end
