"""The checks of the `check` command. Each yields `Finding`s, and continues after a failure."""
