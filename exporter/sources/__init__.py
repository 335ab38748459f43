"""Sources: each owns its query, paging, parsing and record identity."""
