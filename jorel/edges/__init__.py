"""Sources, sinks and remote steps other than Pub/Sub. Each module is imported only when a config uses it."""
