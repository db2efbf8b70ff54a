"""Pub/Sub, and the other sources and sinks."""
