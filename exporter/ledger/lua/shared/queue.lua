-- The length of a record queue, and its consumer's progress. `queue` is a QueueConfig.
--
-- The global hash queue:<key> holds:
--
--   length          the queue's length when it was last recorded
--   consumed_count  records that have left the queue
--   progress_at     when a record last left it, or it was last empty
--   blocked_reason  set by the queue's own module while records are stuck in it
--
--include base

-- Return the fields of `QueueState` that the queue's key determines.
local function inspect_queue(queue)
  if not queue.redis_type then return {length = 0} end
  local actual_type = redis.pcall('TYPE', queue.key).ok
  if not actual_type then return {length = 0, is_denied = true} end
  if actual_type == 'none' then return {length = 0} end
  if actual_type ~= queue.redis_type then return {length = 0, actual_type = actual_type} end
  local length = redis.call(queue.length_command, queue.key)
  return {length = length, is_full = queue.max_length ~= nil and length >= queue.max_length}
end

local function can_queue_accept(queue)
  local queue_state = inspect_queue(queue)
  return not (queue_state.is_full or queue_state.is_denied or queue_state.actual_type)
end

-- Return consumed_count and progress_at for a queue that now has `length` records, of which
-- `appended_count` are new since the last record; and whether the stored values are out of date.
local function compute_progress(key, length, appended_count)
  local stored = redis.call('HMGET', get_global_key('queue:' .. key), 'length', 'consumed_count', 'progress_at')
  local stored_length, progress_at = tonumber(stored[1]) or 0, tonumber(stored[3]) or now
  local newly_consumed = math.max(0, stored_length + appended_count - length)
  local is_outdated = length ~= stored_length or appended_count > 0 or progress_at > now
  if newly_consumed > 0 or stored_length == 0 or progress_at > now then progress_at = now end
  return (tonumber(stored[2]) or 0) + newly_consumed, progress_at, is_outdated
end

local function record_progress(key, length, appended_count)
  local consumed_count, progress_at, is_outdated = compute_progress(key, length, appended_count)
  if is_outdated then
    redis.call(
      'HSET', get_global_key('queue:' .. key),
      'length', length, 'consumed_count', consumed_count, 'progress_at', progress_at
    )
  end
end
