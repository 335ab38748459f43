#!lua flags=allow-oom
-- End the leases of a feed that is being removed, so that it gains no key, and delete some keys.
--
-- KEYS[1]   the feed's state
-- KEYS[2…]  the keys to delete
--
-- Returns 1, or 0 (nothing written) if a running worker has the feed.
--
--include removal

if is_feed_configured() then return 0 end
if state and try_load_intact_state() and redis.call('EXISTS', get_feed_key('leases')) == 1 then
  for _, range in ipairs(list_leased_ranges()) do release_lease(range) end
  save_state()
end
delete_listed_keys()
return 1
