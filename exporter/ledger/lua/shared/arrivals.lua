-- Deduplication for a feed whose slices select records by arrival; see max_arrival_delay_seconds.
--
-- A record's timestamp may precede its slice by days, and a later slice may return it again. So its
-- digest is not deleted with any slice. The key of the record's hour expires instead, once no slice
-- has returned a record of that hour for lease.digest_ttl_seconds.
--
-- A hash field costs as much as eight digests. So that a sparse feed stays compact, a digest goes to
-- the first shard with room: the hour's (field `h`), the minute's (`m<minute>`), or the second's.
--
-- A receipt, {second, hex digest}, marks a page as delivered. It is stored as a digest too.
--
-- A replay cannot find the digests of its time in order to delete them. Instead it has an entry
-- {start, stop, salt} in state.replays, and its leases look up digests with that salt added. They
-- store both forms.
--
--include state
--include digests

local function is_sliced_by_arrival()
  return (state.config.max_arrival_delay_seconds or 0) > 0
end

local function get_digest_ttl_seconds()
  local COPY_TTL_SECONDS = 86400 -- The digests of a temporary feed outlive it.
  return state.is_replay_copy and COPY_TTL_SECONDS or state.config.max_arrival_delay_seconds
end

local function start_arrival_replay(start, stop)
  local replays = {}
  for _, replay in ipairs(state.replays or {}) do
    if replay.stop > now - state.config.retention_seconds then replays[#replays + 1] = replay end
  end
  replays[#replays + 1] = {start = start, stop = stop, salt = now_ms % (2 ^ 32 - 1) + 1}
  state.replays = replays
end

-- Return the salt of the latest replay that the read of `range` serves, or nil.
local function find_replay_salt(range)
  local salt
  for _, replay in ipairs(range.kind and state.replays or {}) do
    if replay.start < range.stop and range.start < replay.stop then salt = replay.salt end
  end
  return salt
end

local function add_salt(digest, salt)
  local low, high = struct.unpack('<I4I4', digest)
  return struct.pack('<I4I4', (low + salt) % 2 ^ 32, high)
end

-- Return a cache of digests for one script call. `seconds` has the shape that store_digests takes.
local function create_digest_cache()
  return {hours = {}, seconds = {}}
end

local function load_hour(cache, second)
  local number = math.floor(second / 3600)
  cache.hours[number] = cache.hours[number] or {key = get_digest_key(number), shards = {}, first_count = 0}
  return cache.hours[number]
end

local function load_coarse_shard(hour, field)
  hour.shards[field] = hour.shards[field] or {value = read_field(hour.key, field), added = {}}
  return hour.shards[field]
end

-- Return whether `digest` is not stored. If so, save_digest_cache will store it.
local function add_digest(cache, second, digest)
  local COARSE_SHARD_DIGESTS = 500
  local digests = cache.seconds[second]
  if not digests then
    local hour = load_hour(cache, second)
    local minute_field = string.format('m%d', second % 3600 / 60)
    digests = load_digests(second)
    digests.coarse_shards = {load_coarse_shard(hour, 'h'), load_coarse_shard(hour, minute_field)}
    cache.seconds[second], digests.hour = digests, hour
  end
  for level = 1, 2 do
    local shard = digests.coarse_shards[level]
    if contains_digest(shard.value, digest) then return false end
    if #shard.value / DIGEST_BYTES + #shard.added < COARSE_SHARD_DIGESTS then
      shard.added[#shard.added + 1] = digest
      return true
    end
  end
  if has_digest(digests, digest) then return false end
  digests.added[#digests.added + 1] = digest
  return true
end

-- Return whether `lease` is to deliver `digest`, and whether no lease has before.
local function admit_digest(lease, cache, second, digest)
  local is_first = add_digest(cache, second, digest)
  if not lease.replay_salt then return is_first, is_first end
  return add_digest(cache, second, add_salt(digest, lease.replay_salt)) or is_first, is_first
end

local function save_digest_cache(lease, cache)
  store_digests(cache.seconds)
  for second, digests in pairs(cache.seconds) do
    if digests.overflow then
      redis.call('EXPIRE', digests.overflow.key, lease.digest_ttl_seconds)
      redis.pcall('ZREM', get_feed_key('digests:overflow'), second) -- Only deletion uses that index.
    end
  end
  for _, hour in pairs(cache.hours) do
    validate_key_type(hour.key, 'hash')
    for field, shard in pairs(hour.shards) do
      if #shard.added > 0 then redis.call('HSET', hour.key, field, shard.value .. table.concat(shard.added)) end
    end
    redis.call('EXPIRE', hour.key, lease.digest_ttl_seconds)
  end
end

-- As admit_digest, for a receipt.
local function admit_receipt(lease, cache, receipt)
  local high, low = tonumber(string.sub(receipt[2], 1, 8), 16), tonumber(string.sub(receipt[2], 9), 16)
  return admit_digest(lease, cache, receipt[1], struct.pack('>I4I4', high, low))
end

local function store_receipt(lease, receipt)
  local cache = create_digest_cache()
  admit_receipt(lease, cache, receipt)
  save_digest_cache(lease, cache)
end
