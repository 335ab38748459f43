#!lua flags=allow-oom
-- Admit the next request of a slice's fetch, and renew its lease.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start        the slice's id
-- ARGV[2]  token        fencing token from the claim
-- ARGV[3]  worker_id    the worker that fetches
-- ARGV[4]  page_count   the pages that this fetch has staged
-- ARGV[5]  can_suspend  0 if the caller has no dispatcher to return to, and waits by itself
--
-- Returns the milliseconds until the request is to be sent, or a RequestDenial: "lost" if the lease
-- is gone or another delivery of the task has moved on; "store" if the fetch must wait for its staged
-- pages; or "suspend" if it must wait for the consumer, the quota or more urgent work.
--
--include claims
--include bucket

local MAX_SLEEP_MS = 1000

local range, can_suspend = load_fetching_range(ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])), ARGV[5] == '1'
if not range or not load_state() then return 'lost' end
local lease = range.lease
if not has_staging_room(lease) then return 'store' end
if not can_queue_accept(state.config.queue) then return 'suspend' end

-- A pool of under 10 has no spare slot, so map_streams runs only when a fetch returns.
local function is_delaying_map_streams()
  return now > state.advanced_at + get_period() and count_free_slots() <= 0
end

local buckets = load_buckets(state.config.buckets)
local reserved_at_ms = lease.reserved_at_ms or get_free_at_ms(unpack(buckets))
local send_at_ms = get_send_at_ms(buckets, reserved_at_ms)
local must_queue = not lease.reserved_at_ms
  and (reserved_at_ms > exact_now_ms or is_outranked(get_rank(range)) or is_delaying_map_streams())
if can_suspend and (must_queue or send_at_ms > exact_now_ms + MAX_SLEEP_MS) then return 'suspend' end

if not lease.reserved_at_ms then reserve_request(buckets) end
lease.reserved_at_ms = nil
renew_lease(range)
return record_request(buckets, send_at_ms, lease.token)
