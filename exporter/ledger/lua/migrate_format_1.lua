#!lua flags=allow-oom
-- Convert a feed from format 1. The quoted names of keys and the fields of `old` are that format's.
--
-- Leases are released, and their digests stay. `identities` is left unset, because format 1 did not
-- store it: the first worker that configures the feed supplies it.
--
-- KEYS[1]  the feed's state
--
-- Returns 1, or 0 (nothing written) if the feed is not in format 1.
--
--include rebuild

local LENGTH_COMMANDS = {list = 'LLEN', stream = 'XLEN'}

local function convert_config(old)
  local length_command = LENGTH_COMMANDS[old['sink']]
  return {
    id = old.id, tenant_id = string.match(old.id, '[^/]+'), tenant_name = old.tenant, source_name = old.source,
    name = old.tenant .. '/' .. old.source,
    queue = {
      type = old['sink'], key = old.key, redis_type = length_command and old['sink'],
      length_command = length_command, max_length = old.max_length > 0 and old.max_length or nil,
    },
    timelag = old.timelag, streams = old.streams, stream_frame = old.frame, read_delays = old.delays,
    lease_seconds = old.lease, retention_seconds = old['kept'], min_retention_seconds = old['surely_kept'],
    max_slice_seconds = old.longest, page_size = 1000, identity = '',
    buckets = {{id = old['budget'], request_count = 1, window_seconds = 0}},
  }
end

local function convert_range(old)
  return {
    start = old.start, stop = old.stop, delay = old.delay,
    -- Format 1 could store a first read in the class reread.
    priority_class = old.delay > 0 and 'reread' or old['lane'] == 'fresh' and 'live' or 'backlog',
    split_count = old['fan'], is_isolated = old['suspect'], attempt_count = old.deliveries,
    failure_count = old.nacks, error = old.error, lease = old.lease and {staged_pages = old.lease['parked']},
  }
end

local function rename_key(old_name, name)
  if redis.call('EXISTS', get_feed_key(old_name)) == 1 then
    redis.call('RENAME', get_feed_key(old_name), get_feed_key(name))
  end
end

-- Return the pending seconds that the counters expect.
local function migrate_counters()
  local fields, pending_seconds = redis.call('HGETALL', get_feed_key('counts')), 0
  for i = 1, #fields, 2 do
    if string.find(fields[i], '^owed:') then
      pending_seconds = pending_seconds + fields[i + 1]
    else
      set_counter(fields[i] == 'newest' and 'newest_record_at' or fields[i], fields[i + 1])
    end
  end
  return pending_seconds
end

local is_json, old = pcall(cjson.decode, redis.pcall('GET', KEYS[1]))
if not is_json or type(old) ~= 'table' or not old['plan'] then return 0 end

local ranges = {}
for i, json in ipairs(redis.call('HVALS', get_feed_key('rows'))) do ranges[i] = convert_range(decode_json(json)) end
table.sort(ranges, function(left, right) return left.start < right.start end)

create_state(convert_config(old['plan']), old['born'], old['origin'])
state.identities, state.watermark, state.read_until = nil, old.watermark, old.watermark
state.previous_start_time, state.retention_start = old['former_origin'], old['floor']
state.is_paused, state.error, state.lookback_start = old.paused or nil, old.error, old.watermark
state.slice_seconds.reread, state.slice_seconds.backlog = old.sizes.reread, old.sizes.backlog
state.volume = {seconds = old.volume.seconds, record_count = old.volume.records}

local expected_seconds, oldest_pending = migrate_counters(), get_lowest_score('spans') or state.start_time
for _, hour in ipairs(redis.call('ZRANGE', get_feed_key('hours'), 0, -1)) do
  rename_key('seen:' .. hour, 'digests:' .. hour)
end
rename_key('strays', 'out_of_range')
for _, name in ipairs({'rows', 'spans', 'unread', 'failed', 'due:fresh', 'hours', 'counts'}) do
  redis.call('UNLINK', get_feed_key(name))
end
redis.call('UNLINK', get_global_key('alive'))
if store_ranges(ranges) < expected_seconds then enqueue_unknown_seconds(oldest_pending, state.watermark) end
for _, gap in ipairs(find_gaps(0, '+inf')) do -- Format 1 has already reported them.
  delete_gap(gap)
  gap.is_acknowledged = true
  save_gap(gap.start, gap.stop, gap)
end
register_feed()
save_state()
return 1
