-- Leases: the exclusive right of one worker to read one range, which is then called a slice.
--
--   token                  random fencing token, which every write under the lease must present
--   worker_id              the worker that claimed or last renewed it
--   claimed_at_ms, expires_at_ms, ttl_ms
--   feed_id                for the scripts that do not load its state
--   query_start, retention_start, is_last_read   the query's parameters, which a resumed fetch keeps
--   lookback_start         records from here to the range's start are delivered too; see lookback.lua
--   reserved_at_ms         the reservation for the next request, if it has one
--   progress, resume_at_ms   set while the fetch is suspended, and no task runs for it
--   page_count             pages fetched so far; the next page must have the next number
--   record_count           records in those pages, without those of verification requests
--   lookback_count         likewise, for the lookback
--   staged_pages           the pages that are not yet appended: id -> its receipt, or true
--   digest_ttl_seconds, replay_salt   see arrivals.lua
--   server_time            the source's clock at its first response
--   target_slice_seconds   set once the fetch has ended: the slice length that suits its density
--
--include ranges
--include integrity

local MAX_STAGED_PAGES = 2
local SUSPENDED_TTL_FACTOR = 10 -- No worker can lose a suspended fetch, but its nextLink ages.

-- Return the range that `token` leases, or nil if that lease has ended or expired.
local function load_leased_range(start, token)
  local range = load_range(start)
  if range and range.lease and range.lease.token == token and range.lease.expires_at_ms > now_ms then
    return range
  end
end

local function list_leased_ranges()
  local ranges = {}
  for _, id in ipairs(redis.call('ZRANGE', get_feed_key('leases'), 0, -1)) do
    ranges[#ranges + 1] = load_range(id)
  end
  return ranges
end

local function renew_lease(range)
  local lease = range.lease
  local is_waiting = lease.progress and not next(lease.staged_pages)
  lease.expires_at_ms = now_ms + lease.ttl_ms * (is_waiting and SUSPENDED_TTL_FACTOR or 1)
  save_range(range)
  if lease.progress or lease.target_slice_seconds then vacate_slot(lease) else occupy_slot(lease) end
  for page_id in pairs(lease.staged_pages) do redis.call('PEXPIRE', get_feed_key('page:' .. page_id), lease.ttl_ms) end
end

-- Have the next dispatch look at the suspended fetch of `lease`.
local function request_resume(lease)
  redis.call('ZADD', get_global_key('due'), now_ms, lease.feed_id)
end

local function has_staging_room(lease)
  local staged_count = 0
  for _ in pairs(lease.staged_pages) do staged_count = staged_count + 1 end
  return staged_count < MAX_STAGED_PAGES
end

local function is_slice_complete(range)
  return range.lease.target_slice_seconds ~= nil and next(range.lease.staged_pages) == nil
end

-- End a lease without an ack or a nack. Its range is due again at once.
local function release_lease(range)
  delete_range(range)
  enqueue_range(range)
end

local function is_worker_stopping(worker_id)
  return redis.call('EXISTS', get_global_key('stopped:' .. worker_id)) == 1
end

-- As load_leased_range, for a fetch that has staged `page_count` pages. That rejects a duplicate
-- delivery of its task. The lease of a stopping worker is released here.
local function load_fetching_range(start, token, worker_id, page_count)
  local range = load_leased_range(start, token)
  if not range or range.lease.progress or range.lease.page_count ~= page_count then return nil end
  if not is_worker_stopping(worker_id) then
    range.lease.worker_id = worker_id
    return range
  elseif try_load_intact_state() then
    release_lease(range)
    save_state()
  end
end
