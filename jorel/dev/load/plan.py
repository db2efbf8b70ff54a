"""What a run sends."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec

_ORIGINAL_DELAYS = (60, 90, 120, 150, 180, 210, 300, 400, 600, 800)


@dataclass(frozen=True)
class Plan:
    """Times are in seconds. Message n has type `types[n % len(types)]`; the empty type is none."""

    run: str
    count: int
    rate: float  # 0 is as fast as Pub/Sub takes them
    delays: tuple[float, ...]
    types: tuple[str, ...]
    keys: int = 0
    size: int = 256
    deliver_at: bool = False

    def as_original(self) -> Plan:
        """The published test of the original Jor-El."""
        delays = tuple(float(delay + extra) for delay in _ORIGINAL_DELAYS for extra in range(10))
        return replace(self, count=10_000, rate=20, delays=delays, types=("", "cancel"))

    def scaled(self, scale: float) -> Plan:
        """Fewer messages and shorter delays, at the same rate."""
        return replace(self, count=math.ceil(self.count * scale), delays=tuple(d * scale for d in self.delays))


class Probe(msgspec.Struct, omit_defaults=True):
    """A message's body. One without `n` says that the publisher stopped early, at `count`."""

    run: str
    count: int
    types: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    last_due: float
    keyed: bool = False
    n: int | None = None
    due: float = 0
    padding: str = ""
