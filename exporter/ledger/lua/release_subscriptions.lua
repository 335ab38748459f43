#!lua flags=allow-oom
-- End the leases and back-offs of all subscriptions, whose only worker has stopped.
--
-- Returns nothing. The saved batches stay, so the next worker sends the same ones.
--
--include forwarding

for _, key in ipairs(redis.call('HKEYS', get_global_key('forwarded_streams'))) do
  for output in pairs(load_subscriptions(key)) do
    redis.call('HDEL', get_subscription_key(output, key), 'token')
    mark_subscription_due(output, key)
  end
end
