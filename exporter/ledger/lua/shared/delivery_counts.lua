-- Adds a batch to the counts that day_counts.lua describes.
--
--include batches
--include day_counts

-- Where slices select by arrival, a replay keeps the digests, so they show which records are new.
local function count_arrivals(range, new)
  local amounts = {}
  for number, hour in pairs(new.cache.hours) do
    if hour.first_count > 0 then amounts[get_count_id(number * 3600)] = hour.first_count end
  end
  if #new.out_of_range > 0 and range.kind ~= 'replay' then
    amounts[get_count_id(range.start, NO_TIMESTAMP_INDEX)] = #new.out_of_range
  end
  update_counts(amounts, function(entry, index, amount) entry.counts[index] = entry.counts[index] + amount end)
end

-- Count `new`, the result of select_new_records, before the feed's counters include it.
local function count_delivered_records(batch, new)
  local range, amounts = batch.range, {}
  if range.lease.digest_ttl_seconds then return count_arrivals(range, new) end
  local function add_amount(count_id, amount) amounts[count_id] = (amounts[count_id] or 0) + amount end
  if #new.out_of_range == 0 then
    for second, digests in pairs(new.seconds) do
      if #digests.added > 0 then add_amount(get_count_id(second), #digests.added) end
    end
  else
    for _, position in ipairs(new.positions) do
      local second = struct.unpack('<I4', batch.index, OFFSET_BYTES + 1 + (position - 1) * ENTRY_BYTES)
      add_amount(second > 0 and get_count_id(second) or get_count_id(range.start, NO_TIMESTAMP_INDEX), 1)
    end
  end

  update_counts(amounts, function(entry, index, amount)
    local name, added_count = tostring(index), amount
    local replayed_count, credit = entry.replayed[name], entry.credits[name]
    if range.kind == 'replay' then
      replayed_count, added_count = replayed_count or 0, 0
    elseif replayed_count and credit and range.delay == 0 then
      added_count, entry.credits[name] = math.max(0, amount - credit), credit > amount and credit - amount or nil
    end
    entry.replayed[name] = replayed_count and replayed_count + amount
    entry.counts[index] = math.max(entry.counts[index] + added_count, entry.replayed[name] or 0)
  end)
end
