#!lua flags=allow-oom
-- Decide how many `forward_records` messages to send. An output gets no more until one of its
-- messages has claimed a stream, or they are presumed lost.
--
-- ARGV[1…]  output names
--
-- Returns the milliseconds until another stream is due, and the number of messages per output.
--
--include forwarding

local MAX_MESSAGE_COUNT, MESSAGE_TTL_MS = 4, 1000

local wait_ms, message_counts = MESSAGE_TTL_MS, {}
for index, output in ipairs(ARGV) do
  local due_key, message_key = get_due_key(output), get_global_key('output:' .. output .. ':message')
  local due_count = redis.call('ZCOUNT', due_key, '-inf', now_ms)
  message_counts[index] = 0
  if due_count == 0 then
    local due_ms = tonumber(redis.call('ZRANGE', due_key, 0, 0, 'WITHSCORES')[2])
    wait_ms = math.min(wait_ms, (due_ms or math.huge) - now_ms)
  elseif math.abs(now_ms - (tonumber(redis.call('GET', message_key)) or 0)) >= MESSAGE_TTL_MS then
    redis.call('SET', message_key, now_ms, 'PX', MESSAGE_TTL_MS)
    message_counts[index] = math.min(due_count, MAX_MESSAGE_COUNT)
    if due_count > MAX_MESSAGE_COUNT then wait_ms = 0 end
  end
end
return {wait_ms, message_counts}
