-- Staged pages, and the selection of a batch's new records.
--
-- A page is a list: the number of batches left, one index per batch, then the records. An index is
-- the list offset of its first record, then a second, an out-of-range flag and a digest per record.
-- Lua is slow with long strings, and this layout lets it skip the records that are duplicates.
--
--include leases
--include arrivals

local OFFSET_BYTES, ENTRY_BYTES = 4, 13

-- Return the batch that the arguments identify, or nil if the lease or the batch is gone.
-- `token` is empty for a direct call, whose batch has no `range`.
local function load_batch(start, token, page_id, number)
  local range = token ~= '' and load_leased_range(start, token) or nil
  if token ~= '' and not range then return nil end
  local page_key = get_feed_key('page:' .. page_id)
  local index = redis.call('LINDEX', page_key, number)
  if not index or index == '' then return nil end
  local receipt = range and range.lease.staged_pages[page_id]
  return {
    range = range, page_key = page_key, index = index, size = (#index - OFFSET_BYTES) / ENTRY_BYTES,
    receipt = type(receipt) == 'table' and receipt or nil,
  }
end

-- As select_new_records, where slices select by arrival. `cache` replaces `seconds`. Each of its
-- hours has first_count, the new records that are no replay. newest_second is the page's arrival.
local function select_new_arrivals(batch)
  local lease, index, out_of_range_key = batch.range.lease, batch.index, get_feed_key('out_of_range')
  local positions, cache, out_of_range, in_batch = {}, create_digest_cache(), {}, {}
  for position = 1, batch.size do
    local second, is_out_of_range, digest =
      struct.unpack('<I4Bc8', index, OFFSET_BYTES + 1 + (position - 1) * ENTRY_BYTES)
    local is_new, is_first = false, false
    if not in_batch[digest] and is_out_of_range == 1 then
      is_new = not redis.call('ZSCORE', out_of_range_key, digest)
      if is_new then out_of_range[#out_of_range + 1] = digest end
    elseif not in_batch[digest] then
      is_new, is_first = admit_digest(lease, cache, second, digest)
      if is_first then
        local hour = cache.seconds[second].hour
        hour.first_count = hour.first_count + 1
      end
    end
    if is_new then positions[#positions + 1], in_batch[digest] = position, true end
  end
  local newest_second = #positions > 0 and batch.receipt and math.min(batch.receipt[1], now) or 0
  return {positions = positions, cache = cache, out_of_range = out_of_range, newest_second = newest_second}
end

-- Return the records of a batch that have no stored digest, as a table with:
--
--   positions      their positions in the batch, from 1
--   seconds        second -> the result of load_digests, with the new digests in `added`
--   out_of_range   list of the new digests that belong to no slice
--   newest_second  of the new records that are in range, or 0
local function select_new_records(batch)
  if batch.range and batch.range.lease.digest_ttl_seconds then return select_new_arrivals(batch) end
  local positions, seconds, out_of_range, newest_second = {}, {}, {}, 0
  local index, in_batch = batch.index, {}
  -- One record can be out of range in one slice and in range in another, so check both stores.
  local out_of_range_key = get_feed_key('out_of_range')
  local has_out_of_range = batch.range and redis.call('EXISTS', out_of_range_key) == 1
  local first_second = batch.range and (batch.range.lease.lookback_start or batch.range.start)
  for position = 1, batch.size do
    if not batch.range then
      positions[position] = position
    else
      local second, is_out_of_range, digest =
        struct.unpack('<I4Bc8', index, OFFSET_BYTES + 1 + (position - 1) * ENTRY_BYTES)
      local digests = seconds[second]
      if not digests then
        digests = load_digests(second)
        seconds[second] = digests
      end
      if not ((second < first_second and is_out_of_range == 0)
          or in_batch[digest] or has_digest(digests, digest)
          or has_out_of_range and redis.call('ZSCORE', out_of_range_key, digest)) then
        positions[#positions + 1], in_batch[digest] = position, true
        table.insert(is_out_of_range == 1 and out_of_range or digests.added, digest)
        if is_out_of_range == 0 and second > newest_second then newest_second = second end
      end
    end
  end
  return {positions = positions, seconds = seconds, out_of_range = out_of_range, newest_second = newest_second}
end

local function read_records(batch, positions)
  if #positions == 0 then return {} end
  local offset, first = struct.unpack('<I4', batch.index), positions[1]
  local elements = redis.call('LRANGE', batch.page_key, offset + first - 1, offset + positions[#positions] - 1)
  local records = {}
  for i, position in ipairs(positions) do records[i] = elements[position - first + 1] end
  return records
end
