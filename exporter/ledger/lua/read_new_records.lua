#!lua flags=allow-oom
-- Read the records that append_batch.lua would deliver.
--
-- KEYS[1]    the feed's state
-- ARGV[1…4]  as in append_batch.lua
-- ARGV[5]    should_renew  1 to renew the lease
--
-- Returns the records, or nil if the lease or the batch is gone.
--
--include batches

local batch = load_batch(ARGV[1], ARGV[2], ARGV[3], ARGV[4])
if batch and batch.range and ARGV[5] == '1' then renew_lease(batch.range) end
return batch and read_records(batch, select_new_records(batch).positions)
