"""Accounts for what arrives. No I/O and no clock."""

from array import array
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import msgspec

from jorel.core.message import Message
from jorel.dev.load.plan import Probe


class _Member(msgspec.Struct):
    data: bytes


_decode_output = msgspec.json.Decoder(Probe | list[msgspec.Raw]).decode
_decode_probe = msgspec.json.Decoder(Probe).decode
_decode_member = msgspec.json.Decoder(_Member).decode


@dataclass
class _Run:
    types: tuple[str, ...]
    count: int
    last_due: float = 0
    ended: bool = False
    # Topic -> message number -> the id of the output that first held it.
    seen: dict[str, dict[int, str]] = field(default_factory=dict)


class Accounts:
    """Each copy of a message counts: one that fans out to two of `topics` is sent twice and received twice."""

    def __init__(self, topics: Collection[str], topics_of: Callable[[str], Collection[str]], only_run: str | None):
        self.topics = topics
        self.received = self.repeated = self.foreign = self.windows = self.in_two_windows = 0
        self.lateness = array("d")
        self._topics_of = topics_of
        self._only_run = only_run
        self._runs: dict[str, _Run] = {}

    @property
    def sent(self) -> int:
        return sum(
            len(range(index, run.count, len(run.types)))
            for run in self._runs.values()
            for index, name in enumerate(run.types)
            for topic in self._topics_of(name)
            if topic in self.topics
        )

    @property
    def missing(self) -> int:
        return max(0, self.sent - self.received)

    @property
    def last_due(self) -> float | None:
        return max((run.last_due for run in self._runs.values()), default=None)

    def expect(self, probe: Probe) -> _Run:
        if (run := self._runs.get(probe.run)) is None:
            run = self._runs[probe.run] = _Run(probe.types, probe.count, seen={topic: {} for topic in self.topics})
        if probe.n is None:
            run.count, run.last_due, run.ended = probe.count, probe.last_due, True
        elif not run.ended and probe.last_due > run.last_due:
            run.last_due = probe.last_due
        return run

    def record(self, topic: str, outputs: list[Message]) -> None:
        for output in outputs:
            probes = [probe for probe in _probes(output.data) if self._only_run in (None, probe.run)]
            self.foreign += not probes
            output_id = output.attributes.get("jorel-id", "")
            dues = [probe.due for probe in probes if self._is_new(topic, probe, output_id)]
            if not dues:
                continue
            published = output.publish_time / 1e6
            self.windows += probes[0].keyed
            # A window that a limit or a flush fired is meant to be early.
            if output.attributes.get("jorel-trigger", "due") == "due":
                self.lateness.append(published - max(dues))

    def _is_new(self, topic: str, probe: Probe, output_id: str) -> bool:
        seen = self.expect(probe).seen[topic]
        if probe.n is None:
            return False
        if (first := seen.get(probe.n)) is not None:
            if probe.keyed and first != output_id:
                self.in_two_windows += 1
            else:
                self.repeated += 1
            return False
        if topic not in self._topics_of(probe.types[probe.n % len(probe.types)]):
            self.foreign += 1  # or a misrouted message would make up for a lost one
            return False
        seen[probe.n] = output_id if probe.keyed else ""
        self.received += 1
        return True


def _probes(body: bytes) -> list[Probe]:
    """The load messages in an output: itself, or the members of an aggregate in either format."""
    try:
        parsed = _decode_output(body)
    except msgspec.DecodeError, UnicodeDecodeError:
        return []
    return [parsed] if isinstance(parsed, Probe) else [probe for raw in parsed if (probe := _member(raw))]


def _member(raw: msgspec.Raw) -> Probe | None:
    try:
        return _decode_probe(_decode_member(raw).data)
    except msgspec.DecodeError, UnicodeDecodeError:
        pass
    try:
        return _decode_probe(raw)
    except msgspec.DecodeError:
        return None
