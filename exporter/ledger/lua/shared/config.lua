-- Changes of a feed's config.
--
--include leases

local function has_same_destination(config, other)
  return config.queue.type == other.queue.type and config.queue.key == other.queue.key
end

-- A new identity applies from the watermark, because earlier seconds may have digests of the old one.
local function update_identities(identity)
  local identities = state.identities
  while #identities > 1 and identities[2].start <= get_oldest_pending() do table.remove(identities, 1) end
  if identities[#identities].identity == identity then return end
  if identities[#identities].start == state.watermark then table.remove(identities) end
  local has_digests = get_counter('delivered') or redis.call('EXISTS', get_feed_key('leases')) == 1
  if has_digests then
    identities[#identities + 1] = {start = state.watermark, identity = identity}
  else
    state.identities = {{start = 0, identity = identity}}
  end
end

local function apply_config(config)
  local previous, previous_last_delay = state.config, get_last_delay()
  state.config = config
  update_identities(config.identity)
  -- A lease names its destination, its tenant and the definition of its source.
  if not has_same_destination(previous, config) or previous.tenant_id ~= config.tenant_id
      or (previous.source_digest or config.source_digest) ~= config.source_digest then
    for _, range in ipairs(list_leased_ranges()) do release_lease(range) end
  end
  if previous.queue.key ~= config.queue.key then
    local former_queues = state.former_queues or {}
    former_queues[previous.queue.key], former_queues[config.queue.key] = previous.queue, nil
    state.former_queues = former_queues
  end
  if previous.queue.type ~= config.queue.type then
    redis.call('HDEL', get_global_key('queue:' .. config.queue.key), 'blocked_reason')
  end
  if get_last_delay() ~= previous_last_delay then -- index:reread is scored by it.
    for _, range in ipairs(find_ranges(0, state.watermark)) do
      if range.delay > 0 and not range.lease then
        delete_range(range)
        add_range(range)
      end
    end
  end
end
