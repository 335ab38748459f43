-- The digests of delivered records, which are kept until their second's last read.
--
--   digests:<hour>             hash: second of that epoch hour -> its first digests
--   digests:overflow:<second>  hash: shard number -> further digests of that epoch second, and
--                              `count` -> their number
--   digests:overflow           zset: the seconds that have such a key, scored by themselves
--   out_of_range               zset: digests of records that belong to no slice, scored by the stop
--                              of the slice that returned them. They are kept for the source's retention.
--
-- A shard is a hash field that holds 8-byte digests, concatenated. Adding one rewrites the shard, so
-- its length is bounded: a second's first shard stops growing at FIRST_SHARD_DIGESTS, and its overflow
-- grows by linear hashing, one split per OVERFLOW_SHARD_DIGESTS. Format 1 had only first shards.
--
--include base

local DIGEST_BYTES, FIRST_SHARD_DIGESTS, OVERFLOW_SHARD_DIGESTS = 8, 1024, 48
local MAX_DIGEST_AGE_HOURS = 2 * 366 * 24 -- Bounds the loop when years of unread time expire.

local function get_digest_key(hour)
  return get_feed_key(string.format('digests:%d', hour))
end

local function get_overflow_key(second)
  return get_feed_key(string.format('digests:overflow:%d', second))
end

-- Delete `key` if it has another type. Return whether it exists.
local function validate_key_type(key, expected_type)
  local key_type = redis.call('TYPE', key).ok
  if key_type ~= expected_type and key_type ~= 'none' then redis.call('UNLINK', key) end
  return key_type == expected_type
end

-- A key of another type reads as empty, until store_digests replaces it.
local function read_field(key, field)
  local value = redis.pcall('HGET', key, field)
  return type(value) == 'string' and value or ''
end

local function contains_digest(shard, digest)
  local offset = string.find(shard, digest, 1, true)
  while offset and offset % DIGEST_BYTES ~= 1 do -- The match spans two digests.
    offset = string.find(shard, digest, offset + 1, true)
  end
  return offset ~= nil
end

-- Return the number of shards for `digest_count` digests, and the lowest power of 2 not below it.
local function get_overflow_size(digest_count)
  local shard_count, modulus = math.floor(digest_count / OVERFLOW_SHARD_DIGESTS) + 1, 1
  while modulus < shard_count do modulus = modulus * 2 end
  return shard_count, modulus
end

-- Return the digests of one second, for has_digest. The caller lists new ones in `added`.
local function load_digests(second)
  local field = string.format('%d', second % 3600)
  local digests = {field = field, first_shard = read_field(get_digest_key(second / 3600), field), added = {}}
  if #digests.first_shard >= FIRST_SHARD_DIGESTS * DIGEST_BYTES then
    local overflow = {key = get_overflow_key(second), shards = {}}
    overflow.digest_count = tonumber(read_field(overflow.key, 'count')) or 0
    overflow.shard_count, overflow.modulus = get_overflow_size(overflow.digest_count)
    digests.overflow = overflow
  end
  return digests
end

local function load_shard(overflow, number)
  local shard = overflow.shards[number]
  if not shard then
    local field = string.format('%d', number)
    shard = {field = field, value = read_field(overflow.key, field)}
    overflow.shards[number] = shard
  end
  return shard
end

local function find_shard(overflow, digest)
  local number = struct.unpack('<I4', digest) % overflow.modulus
  return load_shard(overflow, number < overflow.shard_count and number or number - overflow.modulus / 2)
end

-- Return whether `digest` is stored. It ignores `digests.added`.
local function has_digest(digests, digest)
  return contains_digest(digests.first_shard, digest)
    or digests.overflow and contains_digest(find_shard(digests.overflow, digest).value, digest)
end

-- Create shard `number` from the digests of its predecessor that now map to it.
local function split_shard(overflow, number, modulus)
  local shard, retained, moved = load_shard(overflow, number - modulus / 2), {}, {}
  local value = shard.value
  for offset = 1, #value - DIGEST_BYTES + 1, DIGEST_BYTES do
    local target = struct.unpack('<I4', value, offset) % modulus == number and moved or retained
    target[#target + 1] = string.sub(value, offset, offset + DIGEST_BYTES - 1)
  end
  shard.value = table.concat(retained)
  overflow.shards[number] = {field = string.format('%d', number), value = table.concat(moved)}
end

local function store_overflow(second, overflow, added)
  for _, digest in ipairs(added) do
    local shard = find_shard(overflow, digest)
    shard.value = shard.value .. digest
  end
  local digest_count = overflow.digest_count + #added
  for number = overflow.shard_count, get_overflow_size(digest_count) - 1 do
    split_shard(overflow, number, select(2, get_overflow_size(number * OVERFLOW_SHARD_DIGESTS)))
  end
  local fields = {'count', digest_count}
  for _, shard in pairs(overflow.shards) do
    fields[#fields + 1] = shard.field
    fields[#fields + 1] = shard.value
  end
  validate_key_type(overflow.key, 'hash')
  call_in_chunks('HSET', overflow.key, fields)
  validate_key_type(get_feed_key('digests:overflow'), 'zset')
  redis.call('ZADD', get_feed_key('digests:overflow'), second, second)
end

-- Store the `added` list of each result of load_digests in `digests_by_second`.
local function store_digests(digests_by_second)
  local fields_by_hour = {}
  for second, digests in pairs(digests_by_second) do
    if #digests.added > 0 and digests.overflow then
      store_overflow(second, digests.overflow, digests.added)
    elseif #digests.added > 0 then
      local hour = math.floor(second / 3600)
      local fields = fields_by_hour[hour] or {}
      fields_by_hour[hour] = fields
      fields[#fields + 1] = digests.field
      fields[#fields + 1] = digests.first_shard .. table.concat(digests.added)
    end
  end
  for hour, fields in pairs(fields_by_hour) do
    validate_key_type(get_digest_key(hour), 'hash')
    call_in_chunks('HSET', get_digest_key(hour), fields)
  end
end

local function delete_digests(start, stop)
  local index_key = get_feed_key('digests:overflow')
  if validate_key_type(index_key, 'zset') then
    for _, second in ipairs(redis.call('ZRANGE', index_key, start, stop - 1, 'BYSCORE')) do
      redis.call('UNLINK', get_overflow_key(second))
    end
    redis.call('ZREMRANGEBYSCORE', index_key, start, stop - 1)
  end
  local last_hour = math.floor((stop - 1) / 3600)
  for hour = math.max(math.floor(start / 3600), last_hour - MAX_DIGEST_AGE_HOURS), last_hour do
    local first, last = start - hour * 3600, stop - 1 - hour * 3600
    if first <= 0 and last >= 3599 then
      redis.call('UNLINK', get_digest_key(hour))
    elseif validate_key_type(get_digest_key(hour), 'hash') then
      local fields = {}
      for second = math.max(first, 0), math.min(last, 3599) do
        fields[#fields + 1] = string.format('%d', second)
      end
      call_in_chunks('HDEL', get_digest_key(hour), fields)
    end
  end
end
