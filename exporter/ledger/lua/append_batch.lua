#!lua
-- Append one batch of a staged page to the record queue, without the records that were delivered
-- before, and store their digests.
--
-- KEYS[1]  the feed's state
-- KEYS[2]  the queue's key or channel
-- ARGV[1]  start           the slice's id
-- ARGV[2]  token           fencing token from the claim; empty for a direct call
-- ARGV[3]  page_id
-- ARGV[4]  batch_number    counts the page's batches from 1
-- ARGV[5]  length_command  empty if the queue has no length
-- ARGV[6…] for the queue's deliver_records
--
-- Returns an AppendResult: "appended"; "complete" if the slice can now be acked; "lost" if the lease
-- or the batch is gone; or "blocked" if the queue refused the records. The last two write nothing.
--
-- Redis does not roll a script back, so the delivery comes before any other write. The shebang makes
-- Redis refuse the whole script at `maxmemory`, and never stop it halfway.
--
--include batches
--include delivery_counts
--include queue

-- The RecordQueue defines deliver_records(key, records, batch, positions) here.
--extension

local queue_key, page_id, batch_number, length_command = KEYS[2], ARGV[3], ARGV[4], ARGV[5]

-- A record that a lookback finds counts for the re-read that would have found it.
local function count_lookback_records(new, range)
  for second, digests in pairs(new.seconds) do
    if second < range.start and #digests.added > 0 and (state or load_state()) then
      local delays, index = state.config.read_delays, 2
      while index < #delays and delays[index] < now - second do index = index + 1 end
      increment_counter('late:' .. (delays[index] or 0), #digests.added)
    end
  end
end

-- Return whether it was the page's last batch.
local function delete_batch(page_key)
  local batch_count = tonumber(redis.call('LINDEX', page_key, 0))
  if batch_count == 1 then
    redis.call('DEL', page_key)
  else
    redis.call('LSET', page_key, 0, batch_count - 1)
    redis.call('LSET', page_key, batch_number, '')
  end
  return batch_count == 1
end

local batch = load_batch(ARGV[1], ARGV[2], page_id, batch_number)
if not batch then return 'lost' end
local new, range = select_new_records(batch), batch.range
local new_count = #new.positions
if new_count > 0 and deliver_records
  and not deliver_records(queue_key, read_records(batch, new.positions), batch, new.positions) then
  return 'blocked'
end
local is_page_done = delete_batch(batch.page_key)
if not range then return 'appended' end

if range.lease.digest_ttl_seconds then save_digest_cache(range.lease, new.cache) else store_digests(new.seconds) end
for _, digest in ipairs(new.out_of_range) do redis.call('ZADD', get_feed_key('out_of_range'), range.stop, digest) end
count_delivered_records(batch, new)
increment_counter('delivered', new_count)
increment_counter('duplicates', batch.size - new_count)
if range.delay > 0 then increment_counter('late:' .. range.delay, new_count) end
if range.lease.lookback_start then count_lookback_records(new, range) end
if new.newest_second > (get_counter('newest_record_at') or 0) then set_counter('newest_record_at', new.newest_second) end
if new_count > 0 and length_command ~= '' then
  record_progress(queue_key, redis.call(length_command, queue_key), new_count)
end

if not is_page_done then return 'appended' end
if batch.receipt then store_receipt(range.lease, batch.receipt) end
range.lease.staged_pages[page_id] = nil
renew_lease(range)
if range.lease.progress then request_resume(range.lease) end
return is_slice_complete(range) and 'complete' or 'appended'
