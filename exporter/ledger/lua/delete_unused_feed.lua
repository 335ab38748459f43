#!lua flags=allow-oom
-- Delete a feed that was created under a second spelling of its tenant, and has never been read.
--
-- KEYS[1]  the feed's state
--
-- Returns nothing. Writes nothing if the feed is absent or has delivered a record.
--
--include state

if load_state() and not get_counter('delivered') then delete_feed() end
