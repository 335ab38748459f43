#!lua flags=no-writes
-- Count the seconds of a time range that await their first read.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start
-- ARGV[2]  stop
--
-- Returns the count.
--
--include ranges

local start, stop, seconds = tonumber(ARGV[1]), tonumber(ARGV[2]), 0
for _, range in ipairs(find_ranges(start, stop)) do
  if range.delay == 0 then seconds = seconds + math.max(0, math.min(range.stop, stop) - math.max(range.start, start)) end
end
return seconds
