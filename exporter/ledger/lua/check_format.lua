#!lua flags=no-writes
-- Fail if the ledger has a newer format, even if it lists no feed that another script could check.
--
-- Returns nothing.
--
--include base
