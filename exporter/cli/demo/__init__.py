"""The deployment and the traffic of the `demo` command."""
