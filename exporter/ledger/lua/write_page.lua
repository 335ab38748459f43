#!lua flags=allow-oom
-- Write elements of a page at `maxmemory`, where Redis refuses a plain RPUSH.
--
-- KEYS[1]  the page
-- ARGV[1]  ttl_seconds
-- ARGV[2…] elements
--
-- Returns nothing.
--
--include base

local ttl_seconds = table.remove(ARGV, 1)
call_in_chunks('RPUSH', KEYS[1], ARGV)
redis.call('EXPIRE', KEYS[1], ttl_seconds)
