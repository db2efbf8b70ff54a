"""What production Pub/Sub does and a kind local server does not, for tests to switch on."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Roughness:
    """Each field may be changed while the server runs."""

    scattered_ids: bool = False  # ids are neighbours only within one publish request
    latency: float = 0  # each unary call waits for up to this many seconds
    straggler_every: int = 0  # of the messages that have no ordering key, a stream gets one in this many late
    straggler_seconds: float = 3


@dataclass(frozen=True)
class Tls:
    """A second port, which speaks TLS and takes only calls with a bearer token that `accepts` passes."""

    certificate: bytes
    key: bytes
    accepts: Callable[[str], bool]
