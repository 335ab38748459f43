-- The bounds of a replay.
--
--include base

-- Return the part of [start, stop) that the source can serve now, and how many seconds have expired.
local function clamp_replay(start, stop, config)
  stop = math.min(stop, now - config.timelag)
  local retained_start = math.max(start, math.min(stop, now - config.retention_seconds))
  return retained_start, stop, retained_start - start
end
