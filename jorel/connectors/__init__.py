"""Pub/Sub, and the other sources and sinks."""

# For a process of Jor-El's.
GRPC_VARIABLES = {
    "GRPC_VERBOSITY": "NONE",  # its own logs would repeat each retry of an outage that Jor-El reports once
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    # Has the thread that waits for answers read the sockets too. Passing each one through a pool of threads takes
    # a twentieth of the CPU in steady traffic. A release of gRPC that lacks this switch ignores it.
    "GRPC_EXPERIMENTS": "-event_engine_client",
}
