-- Redis's clock, the format check, and small helpers. Every script includes this file.
--
-- `get_global_key(name)`, `get_feed_key(name)` and `select_feed(id)`, which sets KEYS[1], come from
-- KeySpace. The global keys are:
--
--   meta            hash: `format`, the version of the ledger's format; `reload_count`
--   absent          never exists; with a hash tag, it is the last of KEYS (`KeySpace.guard_keys`)
--   feeds           set: the id of every feed
--   due             zset: feed id, scored by when its work may next change (ms)
--   blocked         hash: feed id -> the QueueConfig, as JSON, of a feed whose queue has no room
--   heartbeats      zset: "<role> <worker_id>", scored by expiry (ms)
--   config:<id>     zset: the workers that run with these feed settings, scored by expiry (ms)
--   stopped:<id>    string with a TTL: this worker is shutting down
--   tenant_owners   hash: tenant GUID -> the spelling that names its feeds
--   tenant_aliases  hash: another spelling -> the spelling that names its feeds
--   reload_reports  see report_reload.lua
--   queue:<key>     see queue.lua
--   bucket:<id>     see bucket.lua
--   runnable, sleeping   see wait_queue.lua
--   slots, fetching      see slots.lua
--   the keys of outputs  see subscriptions.lua

local FORMAT = 2
local CLOCK_TOLERANCE_SECONDS = 5
local MAX_HEARTBEAT_TTL_MS = 60 * 1000 -- A later expiry dates from a clock that was ahead.

local clock = redis.call('TIME')
local now = tonumber(clock[1])
local now_ms = now * 1000 + math.floor(clock[2] / 1000)

local stored_format = tonumber(redis.call('HGET', get_global_key('meta'), 'format') or FORMAT)
if stored_format > FORMAT then
  return redis.error_reply('FORMAT the ledger has format ' .. stored_format .. ', written by a newer graph-exporter; upgrade this one')
end

local function decode_json(json)
  return json and cjson.decode(json) or nil
end

local function get_counter(name)
  return tonumber(redis.call('HGET', get_feed_key('counters'), name))
end

local function set_counter(name, value)
  redis.call('HSET', get_feed_key('counters'), name, value)
end

local function increment_counter(name, amount)
  if amount ~= 0 then redis.call('HINCRBY', get_feed_key('counters'), name, amount) end
end

-- Read a key of the scheduler, and delete it if it has another type. Every run fills these keys again.
local function read_scheduler_key(command, key, ...)
  local reply = redis.pcall(command, key, ...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if string.find(reply.err, 'WRONGTYPE') then redis.call('UNLINK', key) end
  return redis.call(command, key, ...)
end

-- `unpack` is limited by the size of Lua's stack.
local function call_in_chunks(command, key, values)
  for first = 1, #values, 1000 do
    redis.call(command, key, unpack(values, first, math.min(first + 999, #values)))
  end
end

-- Return the lowest score of one of the feed's sorted sets, and its member.
local function get_lowest_score(name)
  local member, score = unpack(redis.call('ZRANGE', get_feed_key(name), '0', '0', 'WITHSCORES')) -- Numbers are slower.
  return tonumber(score), member
end

-- Return the parts of [start, stop) that none of the `covered` intervals overlaps.
local function subtract_intervals(start, stop, covered)
  local uncovered = {}
  table.sort(covered, function(left, right) return left.start < right.start end)
  for _, interval in ipairs(covered) do
    if start < math.min(interval.start, stop) then
      uncovered[#uncovered + 1] = {start = start, stop = math.min(interval.start, stop)}
    end
    start = math.max(start, interval.stop)
  end
  if start < stop then uncovered[#uncovered + 1] = {start = start, stop = stop} end
  return uncovered
end
