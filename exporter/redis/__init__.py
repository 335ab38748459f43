"""Redis connections, server validation and error descriptions."""
