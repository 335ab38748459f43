#!lua
-- End the lease of a dense slice, and enqueue its time in parts for parallel readers.
--
-- KEYS[1]  the feed's state
-- ARGV[1]  start          the slice's id
-- ARGV[2]  token          fencing token from the claim
-- ARGV[3]  parts          JSON list of adjacent [start, stop] that cover the slice, oldest first
-- ARGV[4]  split_count    how many slices to split off a part that is dense too
-- ARGV[5]  slice_seconds  empty, or the slice length for the time that follows, if that is dense too
--
-- Returns nothing. Writes nothing if the lease is gone.
--
--include leases

local range = load_leased_range(ARGV[1], ARGV[2])
if not range or not try_load_intact_state() then return end
local slice_seconds = tonumber(ARGV[5])
delete_range(range)

for i, bounds in ipairs(decode_json(ARGV[3])) do
  local part = copy_range(range, bounds[1], bounds[2])
  part.split_count = tonumber(ARGV[4])
  -- The oldest part is claimed last. It may be split again, far ahead of the other readers.
  if i == 1 then part.sort_key = range.stop - 1 end
  add_range(part)
end

if slice_seconds and not has_fixed_bounds(range) then state.slice_seconds[range.priority_class] = slice_seconds end
save_state()
