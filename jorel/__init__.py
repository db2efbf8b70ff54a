"""Delayed, routed and debounced messages for Google Pub/Sub."""
