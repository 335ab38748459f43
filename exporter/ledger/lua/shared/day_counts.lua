-- The number of delivered records per UTC day and hour of the record.
--
-- The hash `day_counts` maps an epoch day to JSON with these fields:
--
--   counts    a count per hour, then that of the records without a readable timestamp
--   replayed  index in `counts` -> records delivered since a replay of that hour last started
--   credits   index in `counts` -> counted records of gaps and unread time whose digests are gone
--
-- Its field `uncounted` is [start, stop), the time whose records were delivered without being counted.
--
-- Final time has no digests, so a replay cannot tell which of its records are new. The records in
-- `replayed` are distinct, however, so an hour's count is at least that. Time that was never read
-- completely adds to the count as usual, less its credits.
--
--include digests

local NO_TIMESTAMP_INDEX = 25

-- Return the [start, stop) of the records that the feed has delivered so far.
local function get_delivered_range()
  if not get_counter('delivered') then return {0, 0} end
  local newest_record_at = get_counter('newest_record_at')
  return {get_counter('start_time') or 0, newest_record_at and newest_record_at + 1 or get_counter('watermark') or now}
end

local function load_day(key, day)
  local RETAINED_DAY_COUNT = 400
  local is_json, entry = pcall(cjson.decode, redis.pcall('HGET', key, day))
  if is_json and type(entry) == 'table' and entry.counts then return entry end

  local fields = redis.pcall('HKEYS', key)
  if fields.err then redis.call('UNLINK', key) end
  redis.call('HSETNX', key, 'uncounted', cjson.encode(get_delivered_range()))
  -- Neither a wrong clock nor a wrong timestamp alone can delete counts.
  local oldest_day = math.min(day, math.floor(now / 86400)) - RETAINED_DAY_COUNT
  for _, field in ipairs(fields) do
    if (tonumber(field) or oldest_day) < oldest_day then redis.call('HDEL', key, field) end
  end
  entry = {counts = {}, replayed = {}, credits = {}}
  for index = 1, NO_TIMESTAMP_INDEX do entry.counts[index] = 0 end
  return entry
end

-- Return the id of the count of `second`'s hour or, if given, of `index` in its day.
local function get_count_id(second, index)
  return math.floor(second / 86400) * NO_TIMESTAMP_INDEX + (index or math.floor(second % 86400 / 3600) + 1) - 1
end

-- Call update(entry, index, amount) for each count id in `amounts`, and save the entries.
local function update_counts(amounts, update)
  local key, entries = get_feed_key('day_counts'), {}
  for count_id, amount in pairs(amounts) do
    local day = math.floor(count_id / NO_TIMESTAMP_INDEX)
    entries[day] = entries[day] or load_day(key, day)
    update(entries[day], count_id % NO_TIMESTAMP_INDEX + 1, amount)
  end
  for day, entry in pairs(entries) do redis.call('HSET', key, day, cjson.encode(entry)) end
end

-- Call before the digests of [start, stop) are deleted, if that time is a gap or is unread.
local function credit_counted_records(start, stop)
  local amounts, last_hour = {}, math.floor((stop - 1) / 3600)
  for hour = math.max(math.floor(start / 3600), last_hour - MAX_DIGEST_AGE_HOURS), last_hour do
    local fields, count_id = redis.pcall('HGETALL', get_digest_key(hour)), get_count_id(hour * 3600)
    for i = 1, #fields, 2 do
      local second = hour * 3600 + (tonumber(fields[i]) or math.huge)
      if start <= second and second < stop then
        local count = math.floor(#fields[i + 1] / DIGEST_BYTES)
        if count >= FIRST_SHARD_DIGESTS then count = count + (tonumber(read_field(get_overflow_key(second), 'count')) or 0) end
        amounts[count_id] = (amounts[count_id] or 0) + count
      end
    end
  end
  update_counts(amounts, function(entry, index, amount)
    entry.credits[tostring(index)] = (entry.credits[tostring(index)] or 0) + amount
  end)
end
