"""Benchmarks on loopback: `make bench`. They read /proc, so they need Linux."""
