"""Formats command output: text, tables, the status view and JSON."""
