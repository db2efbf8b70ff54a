"""Benchmarks. Each runs real processes on a private Postgres with fsync on, and checks every output."""
