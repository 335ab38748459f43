#!lua flags=no-writes
-- Read what `report` shows of a feed, besides its status.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start
-- ARGV[2]  stop
--
-- Returns a FeedHistory of the days that overlap [start, stop) as JSON, or nil if the feed is absent.
--
--include ranges
--include day_counts

if not load_state() then return nil end
local start, stop, key = tonumber(ARGV[1]), tonumber(ARGV[2]), get_feed_key('day_counts')

-- cjson would encode an empty list as {}.
local function encode_list(items)
  return #items > 0 and cjson.encode(items) or '[]'
end

local fields, days, uncounted = redis.pcall('HGETALL', key), {}, get_delivered_range()
for i = 1, #fields, 2 do
  local day, is_json, value = tonumber(fields[i]), pcall(cjson.decode, fields[i + 1])
  if fields[i] == 'uncounted' and is_json then
    uncounted = value
  elseif day and is_json and day * 86400 < stop and (day + 1) * 86400 > start then
    days[fields[i]] = value.counts
  end
end
return string.format(
  '{"counts_by_day":%s,"uncounted_range":%s,"ranges":%s,"early_ranges":%s}',
  cjson.encode(days), cjson.encode(uncounted), encode_list(find_ranges(start, stop)), encode_list(state.early_ranges)
)
