-- The lookback: a live request also covers earlier time that awaits a re-read, if the page has room.
--
-- The quota counts requests, so this finds late records within a period and serves the intermediate
-- re-reads at no cost. That time is not leased. Its digests keep the concurrent reads from repeating
-- records, so whatever deletes them first shortens the lookbacks; see discard_digests.
--
-- state.lookback_start is the second before which the records no longer fit in one page.
-- state.covered, {start, until_ms}, postpones the re-reads that the next lookback is expected to serve.
--
--include leases
--include digests
--include arrivals
--include day_counts
--include gaps

local MAX_LOOKBACK_SECONDS = 2 * 3600
local TARGET_PAGE_FILL = 0.85

-- Return where the query of the live `range` starts. `identity_start` is where its identity applies.
local function choose_lookback_start(range, identity_start)
  if state.error or range.split_count or is_sliced_by_arrival() then return range.start end
  local limit = math.max(
    range.start - MAX_LOOKBACK_SECONDS, state.lookback_start, identity_start,
    state.retention_start, now - state.config.min_retention_seconds + 3600
  )
  local start, earlier = range.start, limit < range.start and find_ranges(limit, range.start) or {}
  for i = #earlier, 1, -1 do
    if earlier[i].stop < start or earlier[i].delay == 0 then break end
    start = math.max(earlier[i].start, limit)
  end
  return start
end

-- Move state.lookback_start so that the next live request fits in one page, given that a first read
-- of [start, stop) returned `record_count` records.
local function limit_lookback(start, stop, record_count)
  local volume, page_size = state.volume, state.config.page_size
  local next_count = volume.seconds > 0 and volume.record_count / volume.seconds * (get_period() + 2) or 0
  local room = record_count > page_size and 0 or math.max(0, TARGET_PAGE_FILL * page_size - next_count)
  if record_count > room then
    state.lookback_start = math.max(state.lookback_start, stop - math.floor((stop - start) * room / record_count))
  end
end

-- Delete the digests of [start, stop), which no lookback may then deliver.
local function discard_digests(start, stop)
  if is_sliced_by_arrival() then return end
  for _, range in ipairs(list_leased_ranges()) do
    if (range.lease.lookback_start or stop) < stop and range.start > start then
      range.lease.lookback_start = stop < range.start and stop or nil
      save_range(range)
    end
  end
  for _, gap in ipairs(find_gaps(start, stop)) do credit_counted_records(math.max(start, gap.start), math.min(stop, gap.stop)) end
  delete_digests(start, stop)
end
