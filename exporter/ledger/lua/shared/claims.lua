-- Finds the most urgent work of a feed, and leases it.
--
--include failures
--include retention
--include integrity
--include queue
--include wait_queue
--include lookback

local MAX_EXPIRY_COUNT = 3
local MAX_CANDIDATES = 20 -- Per index. A range behind more failing ones gets BACKGROUND_RANK.
local MAX_LIVE_SLICE_FACTOR, MAX_EXTENDED_PERIOD_SHARE = 1.75, 2 / 3 -- See get_slice_seconds.
local FINISHED_COPY_TTL_MS = 60 * 1000 -- So that the command that waits for it can read its counters.

local function is_last_reread_due(range)
  return range.delay > 0 and get_reread_due_at(range, get_last_delay()) < now + 1
end

local function get_rank(range)
  if range.priority_class == 'live' then return LIVE_RANK end
  local is_overdue = is_last_reread_due(range) or (range.delay == 0 and not range.kind)
  return is_overdue and OVERDUE_RANK or BACKGROUND_RANK
end

local function get_claimable_at_ms(range)
  if is_last_reread_due(range) then return range.retry_at_ms or 0 end
  local is_covered = state.covered and range.delay > 0 and range.start >= state.covered.start
    and not range.resumed_at and not range.error
  return math.max(get_due_at_ms(range), is_covered and state.covered.until_ms or 0)
end

local function has_worker_for(task_queue)
  for _, member in ipairs(redis.call('ZRANGE', get_global_key('heartbeats'), now_ms, '+inf', 'BYSCORE')) do
    if string.match(member, '%S+') == task_queue then return true end
  end
end

local function is_queue_blocked()
  return redis.call('EXISTS', get_feed_key('blocked')) == 1
end

-- A lease that expires repeatedly, with no other explanation, is a failure of its slice.
local function end_expired_lease(range)
  local was_waiting = range.lease.progress and not next(range.lease.staged_pages)
  if not was_waiting and can_queue_accept(state.config.queue) and not is_queue_blocked()
      and has_worker_for('graph.fetch') and has_worker_for('graph.store') then
    range.expiry_count = (range.expiry_count or 0) + 1
  end
  if was_waiting or (range.expiry_count or 0) < MAX_EXPIRY_COUNT then
    release_lease(range)
  else
    fail_slice(range, 'the lease of a slice keeps expiring: its worker is killed or overloaded, or its messages are lost', 'slice')
  end
  save_state()
end

-- End expired leases, and record expired time. Return false if that was the end of the feed.
local function expire_work()
  for _, id in ipairs(redis.call('ZRANGE', get_feed_key('leases'), '-inf', now_ms, 'BYSCORE')) do
    end_expired_lease(load_range(id))
  end
  if expire_ranges() then
    clear_resolved_error()
    save_state()
  end
  if state.is_replay_copy and get_oldest_pending() == state.watermark
      and now_ms > state.succeeded_at_ms + FINISHED_COPY_TTL_MS then
    delete_feed()
    return false
  end
  return true
end

-- Return the order of a suspended fetch for find_work. Urgent ones resume oldest first, and before
-- any new slice starts. So does one that has waited for a `lease`, because its cursor may expire.
--
-- One slice cannot use the quota, so the last one of a backlog must not run alone. Otherwise, then,
-- new slices start first, and once all have started, the one with the fewest pages resumes first.
local function get_resume_order(lease, rank)
  if not is_sliced_by_arrival() and (rank < BACKGROUND_RANK or lease.resume_at_ms + lease.ttl_ms < now_ms) then
    return lease.claimed_at_ms - now_ms - 1
  end
  local have_all_started = redis.call('EXISTS', get_feed_key('due:backlog')) == 0
  return 2 * RANK_WEIGHT + (have_all_started and lease.page_count or lease.claimed_at_ms)
end

-- Return the feed's most urgent range and its rank, or nil; and when that may next change (ms).
--
-- The range is either due, or has a suspended fetch. `accepts` optionally restricts the choice.
local function find_work(accepts)
  local next_at_ms = get_lowest_score('leases') or math.huge
  local best, lease_counts, running_count = {rank = math.huge}, {[0] = 0, 0, 0}, 0

  -- Within a rank, the lowest `order` wins.
  local function consider_range(range, due_at_ms, order)
    local rank = get_rank(range)
    if due_at_ms > now_ms then
      next_at_ms = math.min(next_at_ms, due_at_ms)
    elseif (range.lease or lease_counts[rank] < (state.config.max_parallel_slices or 8)) and (not accepts or accepts(range))
        and (rank < best.rank or (rank == best.rank and order < best.order)) then
      best = {range = range, rank = rank, order = order}
    end
  end

  for _, range in ipairs(list_leased_ranges()) do
    local rank, lease = get_rank(range), range.lease
    lease_counts[rank], running_count = lease_counts[rank] + 1, running_count + (lease.progress and 0 or 1)
    if lease.progress and has_staging_room(lease) then
      consider_range(range, lease.resume_at_ms, get_resume_order(lease, rank))
    end
  end

  -- While every slice fails or is blocked, one slice at a time detects the recovery.
  local is_probing = running_count > 0 and (state.failure_count >= 2 or is_queue_blocked())
  if (state.retry_at_ms or 0) > now_ms then
    next_at_ms = math.min(next_at_ms, state.retry_at_ms)
  elseif not state.is_paused and not is_probing then
    local function consider_index(name, max_score, limit)
      for _, id in ipairs(redis.call('ZRANGE', get_feed_key(name), '-inf', max_score, 'BYSCORE', 'LIMIT', 0, limit)) do
        local range = load_range(id)
        if not range.lease then
          local due_at_ms = get_claimable_at_ms(range)
          -- Re-reads and first reads of one rank alternate.
          consider_range(range, due_at_ms, due_at_ms + (range.priority_class == state.last_class and RANK_WEIGHT or 0))
        end
      end
    end
    consider_index('index:live', '+inf', MAX_CANDIDATES)
    consider_index('index:reread', now, MAX_CANDIDATES)
    for _, priority_class in ipairs(PRIORITY_CLASSES) do consider_index('due:' .. priority_class, '+inf', 1) end
    local last_due_at = redis.call(
      'ZRANGE', get_feed_key('index:reread'), '(' .. now, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES'
    )[2]
    if last_due_at then next_at_ms = math.min(next_at_ms, last_due_at * 1000) end
  end
  return best.range, best.range and best.rank, next_at_ms
end

-- Return the identity entry that applies to the second `start`, and the start of the next one.
local function find_identity(start)
  for i, entry in ipairs(state.identities) do
    local successor = state.identities[i + 1]
    if not successor or start < successor.start then return entry, successor and successor.start end
  end
end

-- The last live slice of a period also takes a short remainder, which would cost a request of its
-- own. The first does not: its records are the oldest, and more pages would delay them further.
local function get_slice_seconds(range)
  local slice_seconds, range_seconds = state.slice_seconds[range.priority_class], range.stop - range.start
  local max_extended_seconds = math.min(MAX_LIVE_SLICE_FACTOR * slice_seconds, MAX_EXTENDED_PERIOD_SHARE * get_period())
  return range.priority_class == 'live' and range_seconds <= max_extended_seconds and range_seconds or slice_seconds
end

-- Return the end of the slice that a claim takes from the start of `range`.
local function choose_slice_stop(range)
  local config, _, identity_stop = state.config, find_identity(range.start)
  local stop = math.min(range.stop, range.start + config.max_slice_seconds, identity_stop or range.stop)
  if not has_fixed_bounds(range) then stop = math.min(stop, range.start + get_slice_seconds(range)) end
  if range.delay > 0 and not range.resumed_at then
    stop = math.min(stop, now - (is_last_reread_due(range) and get_last_delay() or range.delay))
  end
  -- Time beyond the minimum retention is read separately; see check_read_retention.
  local min_retention_start = now - config.min_retention_seconds
  if range.start < min_retention_start - 60 then stop = math.min(stop, min_retention_start) end
  return math.max(stop, range.start + 1)
end

-- Extend a last re-read over the adjacent time that has reached the last delay too, whichever re-read
-- it awaited. At a request for each such range, a feed that has fallen behind could stay behind.
local function absorb_adjacent_rereads(range)
  local function is_plain_reread(other)
    return other and other.delay > 0
      and not (has_fixed_bounds(other) or other.resumed_at or other.error or other.retry_at_ms)
  end
  if not (is_plain_reread(range) and is_last_reread_due(range)) then return end
  local max_stop = math.min(now - get_last_delay(), range.start + get_slice_seconds(range))
  while range.stop < max_stop do
    local newer = load_range(range.stop)
    if not is_plain_reread(newer) then return end
    range.stop = math.min(newer.stop, max_stop)
    remove_seconds(newer.start, range.stop)
  end
end

local function create_lease(range, token)
  delete_range(range)
  absorb_adjacent_rereads(range)
  local config, stop = state.config, choose_slice_stop(range)
  if stop < range.stop then add_range(copy_range(range, stop, range.stop)) end
  range.stop, range.attempt_count = stop, (range.attempt_count or 0) + 1
  range.first_attempt_at_ms = range.first_attempt_at_ms or now_ms
  range.lease = {
    token = token, feed_id = config.id, claimed_at_ms = now_ms, expires_at_ms = now_ms,
    ttl_ms = config.lease_seconds * 1000, page_count = 0, record_count = 0, staged_pages = {},
    query_start = range.start, retention_start = state.retention_start,
    is_last_read = (range.resumed_at or range.start) + get_last_delay() < now,
  }
  if is_sliced_by_arrival() then
    range.lease.digest_ttl_seconds, range.lease.replay_salt = get_digest_ttl_seconds(), find_replay_salt(range)
  end
  if range.priority_class == 'live' then
    range.lease.query_start = choose_lookback_start(range, find_identity(range.start).start)
    range.lease.lookback_start = range.lease.query_start < range.start and range.lease.query_start or nil
  else
    state.last_class = range.priority_class
  end
  add_range(range)
  save_state()
end

-- Lease a range from find_work, or resume its lease. Return the Lease as JSON, and the fetch's progress.
local function claim_range(range, token, worker_id, reserved_at_ms)
  if not range.lease then create_lease(range, token) end
  local config, lease = state.config, range.lease
  local progress = lease.progress or ''
  lease.worker_id, lease.reserved_at_ms, lease.progress, lease.resume_at_ms = worker_id, reserved_at_ms, nil, nil
  renew_lease(range)
  return {
    cjson.encode({
      feed_id = config.id, feed_name = config.name, tenant_id = config.tenant_id, source_name = config.source_name,
      source_digest = config.source_digest, token = lease.token,
      start = range.start, stop = range.stop, query_start = lease.query_start,
      priority_class = range.priority_class, lease_seconds = config.lease_seconds, queue = config.queue,
      tenant_name = config.tenant_name,
      identity = find_identity(range.start).identity, split_count = range.split_count,
      retention_start = lease.retention_start, is_last_read = lease.is_last_read,
      is_isolated = range.is_isolated and range.stop - range.start == 1,
    }),
    progress,
  }
end
