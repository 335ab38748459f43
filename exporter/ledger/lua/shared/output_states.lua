-- What `status` shows of a feed's outputs.
--
--include forwarding

local served_outputs = {} -- By output name, for the other feeds of this call.

local function is_output_served(output)
  if served_outputs[output] == nil then
    served_outputs[output] = (tonumber(redis.call('ZSCORE', get_global_key('forwarders'), output)) or 0) > now_ms
  end
  return served_outputs[output]
end

-- `stream` has the `length` of `key`, and keeps its `added_count` for the stream's other outputs.
local function describe_subscription(output, key, config, stream)
  local subscription = load_subscription(output, key)
  local output_state = {
    is_served = is_output_served(output),
    batch_timeout_seconds = math.ceil(config.batch_timeout_ms / 1000),
    is_at_limit = subscription.is_at_limit ~= nil,
    error = subscription.error,
  }
  if subscription.error and not subscription.token then
    output_state.retry_at_ms = tonumber(redis.call('ZSCORE', get_due_key(output), key))
  end
  local oldest_ms = stream.length > 0 and get_next_entry_ms(key, subscription.confirmed_id)
  if oldest_ms then
    stream.added_count = stream.added_count or parse_fields(redis.call('XINFO', 'STREAM', key))['entries-added']
    local unbatched_count = stream.added_count - (tonumber(subscription.cursor_offset) or 0)
    local count = unbatched_count + (tonumber(subscription.batched_count) or 0)
    local active_at_ms = math.max(oldest_ms, tonumber(subscription.confirmed_at_ms) or config.created_at_ms)
    output_state.pending_count = math.max(1, math.min(count, stream.length))
    output_state.lag_seconds = math.floor((now_ms - oldest_ms) / 1000)
    output_state.idle_seconds = math.max(0, math.floor((now_ms - active_at_ms) / 1000))
  end
  return output_state
end

-- Return one OutputState for an output's subscriptions to two streams of a feed.
local function merge_output_states(first, second)
  if not first then return second end
  first.pending_count = (first.pending_count or 0) + second.pending_count
  first.lag_seconds = math.max(first.lag_seconds or 0, second.lag_seconds)
  first.idle_seconds = math.max(first.idle_seconds or 0, second.idle_seconds)
  first.is_at_limit = first.is_at_limit or second.is_at_limit
  if not first.error then first.error, first.retry_at_ms = second.error, second.retry_at_ms end
  return first
end

-- Return the OutputStates by output name, and the oldest second that awaits an output. Each may be nil.
-- They include the records that are pending in the feed's former streams.
local function describe_outputs(feed_state, stream_length)
  local feed_config, output_states, oldest_second = feed_state.config, {}, nil

  local function describe_stream(key, stream, is_former)
    local has_pending = false
    for output, config in pairs(load_subscriptions(key)) do
      local output_state = config.feed_ids[feed_config.id] and describe_subscription(output, key, config, stream)
      if output_state and (output_state.pending_count or not is_former) then
        output_states[output] = merge_output_states(output_states[output], output_state)
        has_pending = has_pending or output_state.pending_count ~= nil
      end
    end
    local second = has_pending and tonumber(redis.call('ZRANGE', get_global_key('unforwarded:' .. key), '0', '0', 'WITHSCORES')[2])
    if second then oldest_second = math.min(oldest_second or second, second) end
  end

  if feed_config.queue.type == 'stream' then describe_stream(feed_config.queue.key, {length = stream_length}, false) end
  for key in pairs(feed_state.former_queues or {}) do
    if is_stream(key) then describe_stream(key, {length = redis.call('XLEN', key)}, true) end
  end
  for output, count in pairs(parse_fields(redis.call('HGETALL', get_feed_key('dead_letter_counts')))) do
    output_states[output] = output_states[output] or {is_removed = true}
    output_states[output].dead_letter_count = tonumber(count)
  end
  return next(output_states) and output_states, oldest_second
end
