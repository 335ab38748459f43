#!lua flags=no-writes
-- Find the pages that a fetch need not request, because they have been delivered.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start     the slice's id
-- ARGV[2]  token     fencing token from the claim
-- ARGV[3]  receipts  JSON list; see shared/arrivals.lua
--
-- Returns 1 per receipt that is stored, or else 0. All are 0 if the lease is gone.
--
--include leases
--include arrivals

local range, cache, are_stored = load_leased_range(ARGV[1], ARGV[2]), create_digest_cache(), {}
for i, receipt in ipairs(decode_json(ARGV[3])) do
  are_stored[i] = range and not admit_receipt(range.lease, cache, receipt) and 1 or 0
end
return are_stored
