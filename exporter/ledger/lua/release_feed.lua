#!lua flags=allow-oom
-- End all leases and back-offs of a feed, whose only worker has stopped.
--
-- KEYS[1]  the feed's state
--
-- Returns nothing. Writes nothing if the feed is absent or damaged.
--
--include failures

if not try_load_intact_state() then return end
for _, range in ipairs(list_leased_ranges()) do release_lease(range) end
for _, id in ipairs(redis.call('ZRANGE', get_feed_key('index:failed'), 0, -1)) do
  local range = load_range(id)
  range.retry_at_ms = nil
  save_range(range)
end
if state.config_id then redis.call('UNLINK', get_global_key('config:' .. state.config_id)) end
reset_feed_backoff()
save_state()
