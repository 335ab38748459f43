-- The guard of the scripts that remove a feed. They also accept a feed whose state is unreadable.
--
--include leases

-- A running worker would create such a feed again. No worker has a replay's temporary feed.
local function is_feed_configured()
  if not pcall(load_state) or type(state) ~= 'table' then state = nil end
  return state ~= nil and not state.is_replay_copy and is_config_running(state.config_id)
end

local function delete_listed_keys()
  if #KEYS > 1 then redis.call('UNLINK', unpack(KEYS, 2)) end
end
