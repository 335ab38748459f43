#!lua
-- Lease the most urgent work of one feed, for a caller that runs it without a broker.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  worker_id
-- ARGV[2]  token             random fencing token
-- ARGV[3]  last_reread_only  1 to accept only a read whose ack deletes digests
--
-- Returns a Lease as JSON and the fetch's progress, or nil if nothing is due.
--
--include claims

local worker_id, token = ARGV[1], ARGV[2]
if not load_intact_state() or is_worker_stopping(worker_id) or not expire_work() then return nil end
local range = can_queue_accept(state.config.queue) and find_work(ARGV[3] == '1' and is_last_reread_due)
if not range then return nil end
schedule_poll(now_ms)
return claim_range(range, token, worker_id)
