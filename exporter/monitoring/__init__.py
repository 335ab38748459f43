"""Feed health, and its output as metrics and log lines."""
