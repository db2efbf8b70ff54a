"""Pub/Sub over raw gRPC, which costs a tenth of the high-level client a message."""
