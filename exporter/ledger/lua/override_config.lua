#!lua flags=allow-oom
-- Replace a feed's config on behalf of a worker that has no tenant, but has settings of its own.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  config     FeedConfig, as JSON
-- ARGV[2]  config_id  of the config that it was derived from
--
-- Returns nothing. Writes nothing if the feed is absent or has been configured again since.
--
--include config
--include integrity

if not load_intact_state() or state.config_id ~= ARGV[2] then return end
apply_config(decode_json(ARGV[1]))
save_state()
