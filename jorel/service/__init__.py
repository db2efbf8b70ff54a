"""One replica: the loops that move messages between Pub/Sub, the core and the store."""
