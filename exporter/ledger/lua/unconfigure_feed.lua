#!lua flags=allow-oom
-- End the leases of a feed that no running worker has, and let its digests expire.
--
-- KEYS[1]  the feed's state
--
-- Returns nothing. Writes nothing if the feed is absent or active.
--
--include leases
--include digest_expiry

if not load_intact_state() or is_feed_active() then return end
for _, range in ipairs(list_leased_ranges()) do release_lease(range) end
start_digest_expiry()
save_state()
