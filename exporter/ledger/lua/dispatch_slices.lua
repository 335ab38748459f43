#!lua
-- Lease the most urgent work of all feeds, as far as the quota and the workers' slots allow now.
--
-- Feeds that are due join the wait queue. Each waiter that is served gets one lease, with a
-- reservation for its next request. Everything else stays in Redis, and costs no write.
--
-- ARGV[1]  worker_id
-- ARGV[2]  config_id      of the worker's settings
-- ARGV[3]  token_prefix   random; the fencing tokens derive from it
-- ARGV[4]  check_blocked  1 to look for room in the queues of the blocked feeds
--
-- Returns the milliseconds until another call may find work, 0 if this one stopped at a limit; and a
-- list of [Lease as JSON, the fetch's progress].
--
--include claims
--include bucket

local HORIZON_MS = 150 -- How far ahead a request is reserved. It covers the message's latency.
local MAX_POLLS, MAX_CLAIMS, MAX_BLOCKED_CHECKS = 40, 12, 500 -- These keep one call short.
local INACTIVE_POLL_MS, IDLE_POLL_MS = 5000, 3600 * 1000
local SLOT_POLL_MS = 250

local worker_id, config_id, token_prefix = ARGV[1], ARGV[2], ARGV[3]
local due_key, blocked_key = get_global_key('due'), get_global_key('blocked')
local runnable_key, sleeping_key = get_global_key('runnable'), get_global_key('sleeping')
local horizon_ms = exact_now_ms + HORIZON_MS
local claims, free_slot_count = {}, 0

-- Run `action` on one feed. A damaged feed stops no other, and is left to repair_feed.lua.
local function run_on_feed(feed_id, action)
  select_feed(feed_id)
  local is_ok, result = pcall(function() return load_intact_state() and action() end)
  if not is_ok then
    local message = type(result) == 'table' and result.err or tostring(result)
    if string.find(message, 'NOPERM') or string.find(message, 'user executing the script') then error(result) end
    if not string.find(message, 'DAMAGED') then redis.pcall('HDEL', get_feed_key('counters'), 'is_intact') end
  end
  if not is_ok or not state then redis.call('ZREM', due_key, feed_id) end
end

-- Return the feed's most urgent range and its rank, and schedule its next poll.
local function poll_feed()
  if not is_feed_active(config_id) then
    schedule_poll(now_ms + INACTIVE_POLL_MS)
  elseif expire_work() then
    local range, rank, next_at_ms = nil, nil, get_lowest_score('leases') or math.huge
    if can_queue_accept(state.config.queue) then
      range, rank, next_at_ms = find_work()
      redis.call('HDEL', blocked_key, state.config.id)
    else
      redis.call('HSET', blocked_key, state.config.id, cjson.encode(state.config.queue))
    end
    schedule_poll(math.min(next_at_ms, now_ms + IDLE_POLL_MS))
    return range, rank
  end
end

local function enqueue_waiter()
  local _, rank = poll_feed()
  if set_waiter_rank(rank) and get_free_at_ms(unpack(load_buckets(state.config.buckets))) > exact_now_ms then
    increment_counter('quota_waits', 1)
  end
end

local function wake_blocked_feeds()
  local fields = read_scheduler_key('HRANDFIELD', blocked_key, MAX_BLOCKED_CHECKS, 'WITHVALUES')
  for i = 1, #fields, 2 do
    if can_queue_accept(decode_json(fields[i + 1])) then
      redis.call('HDEL', blocked_key, fields[i])
      redis.call('ZADD', due_key, now_ms, fields[i])
    end
  end
end

-- Return the first waiter of a bucket whose tenant can use the bucket's next reservation, or else
-- the one that can go soonest; and when it can (ms).
local function find_waiter(bucket_id)
  local bucket_free_at_ms = get_free_at_ms(load_bucket(bucket_id))
  if bucket_free_at_ms > horizon_ms then return nil, bucket_free_at_ms end
  local soonest, soonest_at_ms, is_checked, offset = nil, math.huge, {}, 0
  repeat
    local members = read_scheduler_key('ZRANGE', get_waiters_key(bucket_id), offset, offset + 19)
    for _, member in ipairs(members) do
      local tenant_bucket_id, feed_id = string.match(member, '(%S+) (.*)')
      if not is_checked[tenant_bucket_id] then
        is_checked[tenant_bucket_id] = true
        local free_at_ms = get_free_at_ms(load_bucket(tenant_bucket_id))
        -- A tenant whose requests hang may occupy about half of the slots that the others leave.
        if free_at_ms <= horizon_ms and count_tenant_slots(feed_id) > free_slot_count then
          free_at_ms = horizon_ms + SLOT_POLL_MS
        end
        if free_at_ms <= bucket_free_at_ms then return member, bucket_free_at_ms end
        if free_at_ms < soonest_at_ms then soonest, soonest_at_ms = member, free_at_ms end
      end
    end
    offset = offset + #members
  until #members == 0
  return soonest, soonest_at_ms
end

local function serve_waiter()
  local range, buckets = poll_feed(), load_buckets(state.config.buckets)
  if range and get_free_at_ms(unpack(buckets)) <= horizon_ms then -- Its buckets may have changed.
    claims[#claims + 1] = claim_range(range, token_prefix .. #claims, worker_id, reserve_request(buckets))
    free_slot_count = free_slot_count - 1
  end
  if range then enqueue_waiter() end
end

local function serve_bucket(bucket_id)
  local member, free_at_ms = find_waiter(bucket_id)
  if free_at_ms > horizon_ms then
    redis.call('ZREM', runnable_key, bucket_id)
    if free_at_ms < math.huge then redis.call('ZADD', sleeping_key, free_at_ms, bucket_id) end
    return
  end
  redis.call('ZREM', get_waiters_key(bucket_id), member)
  run_on_feed(string.match(member, ' (.*)'), serve_waiter)
  wake_bucket(bucket_id)
end

if is_worker_stopping(worker_id) then return {IDLE_POLL_MS, {}} end
if ARGV[4] == '1' then wake_blocked_feeds() end

-- All due feeds join the wait queue before any is served, so that the most urgent one goes first.
local due_ids = read_scheduler_key('ZRANGE', due_key, '-inf', now_ms, 'BYSCORE', 'LIMIT', 0, MAX_POLLS)
for _, feed_id in ipairs(due_ids) do run_on_feed(feed_id, enqueue_waiter) end
if #due_ids == MAX_POLLS then return {0, {}} end

for _, bucket_id in ipairs(read_scheduler_key('ZRANGE', sleeping_key, '-inf', horizon_ms, 'BYSCORE')) do wake_bucket(bucket_id) end
free_slot_count = count_free_slots()
for _ = 1, MAX_POLLS do
  local bucket_id = free_slot_count > 0 and read_scheduler_key('ZRANGE', runnable_key, 0, 0)[1]
  if not bucket_id then
    local next_at_ms = math.min((get_first_score(sleeping_key) or math.huge) - HORIZON_MS, get_first_score(due_key) or math.huge)
    return {math.max(1, math.min(next_at_ms - now_ms, IDLE_POLL_MS)), claims}
  end
  serve_bucket(bucket_id)
  if #claims == MAX_CLAIMS then break end
end
return {0, claims}
