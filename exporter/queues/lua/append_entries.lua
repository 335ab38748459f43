-- The stream queue's part of append_batch.lua. stream_groups.lua and subscriptions.lua are prepended.
--
-- ARGV[6…9]  tenant, tenant_id, source, and the prefix of record_key; absent for a direct call
--
-- record_key is that prefix, which identifies the feed, then the record's second and its digest, in hex.

local function deliver_records(key, records, batch, positions)
  -- After the append, a group created at $ could read on, and hide that it skipped entries.
  observe_groups(key)
  local tenant, tenant_id, source, key_prefix = ARGV[6], ARGV[7], ARGV[8], ARGV[9]
  local byte_count, oldest_second, last_id = 0, batch.range and batch.range.start, nil
  for index, record in ipairs(records) do
    byte_count = byte_count + #record
    if batch.range then
      local offset = OFFSET_BYTES + 1 + (positions[index] - 1) * ENTRY_BYTES
      local second, is_out_of_range, digest_high, digest_low = struct.unpack('<I4B>I4I4', batch.index, offset)
      if is_out_of_range == 0 and second < oldest_second then oldest_second = second end
      last_id = redis.call(
        'XADD', key, '*', 'body', record, 'tenant', tenant, 'tenant_id', tenant_id, 'source', source,
        'record_key', string.format('%s%08x%08x%08x', key_prefix, second, digest_high, digest_low),
        'second', string.format('%d', second)
      )
    else
      last_id = redis.call('XADD', key, '*', 'body', record)
    end
  end
  notify_subscriptions(key, last_id, byte_count, oldest_second, now_ms)
  return true
end
