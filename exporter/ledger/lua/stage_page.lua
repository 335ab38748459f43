#!lua
-- Attach a page, whose list has just been written, to its lease.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start  the slice's id
-- ARGV[2]  token  fencing token from the claim
-- ARGV[3]  page   JSON; see PageStore.stage_page
--
-- Returns a StageResult: "staged"; "complete" if the slice can be acked; or "lost", and deletes the
-- page, if the lease is gone, the page's number is not the next, or part of its list is missing.
-- That rejects duplicate task deliveries, and a fetch whose earlier writes a failover has lost.
--
--include leases
--include gaps
--include arrivals
--include outages

local range, page = load_leased_range(ARGV[1], ARGV[2]), decode_json(ARGV[3])
local page_key, lease = get_feed_key('page:' .. page.id), range and range.lease
if not lease or page.number ~= lease.page_count + 1 or lease.target_slice_seconds or lease.progress
    or redis.call('LLEN', page_key) ~= page.element_count or page.outage and not try_load_intact_state() then
  redis.call('UNLINK', page_key)
  return 'lost'
end

lease.page_count, lease.target_slice_seconds = page.number, page.target_slice_seconds or nil
lease.server_time = lease.server_time or page.server_time or nil
if not page.is_verification then
  lease.record_count = lease.record_count + page.record_count - page.lookback_count
  lease.lookback_count = (lease.lookback_count or 0) + page.lookback_count
end
if page.record_count > 0 then
  lease.staged_pages[page.id] = page.receipt or true
elseif page.receipt then
  store_receipt(lease, page.receipt)
end
for _, second in ipairs(page.truncated_seconds) do
  add_gap(second, second + 1, 'more records than any query returns', false)
end
for _, second in ipairs(page.expired_seconds) do add_gap(second, second + 1, 'listed, but expired', false) end
if page.outage then
  record_outage(page.outage, lease)
  save_state()
end
-- A last re-read is not overdue while its pages arrive.
if lease.is_last_read then redis.call('ZADD', get_feed_key('index:reread'), 'XX', 'GT', now, range.start) end
renew_lease(range)
return is_slice_complete(range) and 'complete' or 'staged'
