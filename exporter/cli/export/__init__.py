"""The settings, the manifest and the supervision of the `export` command."""
