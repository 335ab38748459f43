#!lua flags=allow-oom
-- Store a worker's config of a feed, and create the feed if it does not exist.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  config             FeedConfig, as JSON
-- ARGV[2]  config_id          identifies the worker's settings
-- ARGV[3]  generation_id      random, for a new feed
-- ARGV[4]  start_time         empty for the default, which applies only to a new feed
-- ARGV[5]  kind               of the time that start_time adds; see shared/ranges.lua
-- ARGV[6]  format_1_identity  the identity of the digests in a migrated feed
--
-- Returns "created"; "configured"; or "conflict" if running workers send the feed to another
-- destination. They keep it until the last one stops, so a rollout switches the destination once.
--
--include config
--include rebuild
--include digest_expiry

local DEFAULT_START_SECONDS = 7 * 86400

local config, config_id, generation_id = decode_json(ARGV[1]), ARGV[2], ARGV[3]
local start_time, kind = tonumber(ARGV[4]), ARGV[5] ~= '' and ARGV[5] or nil

local function create_feed()
  local live_start = now - config.timelag - config.streams * config.stream_frame
  create_state(config, generation_id, math.max(start_time or 0, live_start))
  local oldest = recover_ranges()[1]
  if oldest or get_counter('watermark') then -- Only the state was deleted.
    state.start_time = get_counter('start_time') or oldest.start
    state.watermark = get_counter('watermark') or oldest.start
    rebuild_feed()
  elseif not start_time then
    extend_start_time(now - math.min(DEFAULT_START_SECONDS, config.min_retention_seconds), 'optional')
  end
end

local result = 'configured'
if not load_intact_state() then
  create_feed()
  result = 'created'
elseif state.config_id ~= config_id and is_config_running(state.config_id)
    and not has_same_destination(state.config, config) then
  if not (state.conflict and state.conflict.config_id == config_id) then
    state.conflict = {config_id = config_id, queue = config.queue, since = now}
    save_state()
  end
  return 'conflict'
end

state.identities = state.identities or {{start = 0, identity = ARGV[6]}}
cancel_digest_expiry()
apply_config(config)
state.config_id = config_id
if state.conflict and state.conflict.config_id == config_id then state.conflict = nil end
-- An unchanged start_from must not deliver again what was delivered before Redis lost the feed.
if start_time and start_time < (state.previous_start_time or math.huge) then extend_start_time(start_time, kind) end
register_feed()
save_state()
return result
