#!lua flags=allow-oom
-- Release the leases of a worker that is stopping, and refuse it new ones.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  worker_id
-- ARGV[2]  tokens     JSON set of the leases whose messages it has taken from the broker
--
-- Returns the number of released leases.
--
--include leases

local worker_id, tokens, released_count = ARGV[1], decode_json(ARGV[2]), 0
redis.call('SET', get_global_key('stopped:' .. worker_id), '', 'EX', 60)
if not try_load_intact_state() then return 0 end
for _, range in ipairs(list_leased_ranges()) do
  if (range.lease.worker_id == worker_id and not range.lease.progress) or tokens[range.lease.token] then
    release_lease(range)
    released_count = released_count + 1
  end
end
if released_count > 0 then save_state() end
return released_count
