"""An exact account of steady traffic. It holds only what is still owed, so that a run may be of any length."""

import json
from collections import Counter

from benchmarks.stage import Shortfall, body

UNWANTED = b"unwanted:"  # in place of the number, on a message that will be cancelled or superseded


def label(data):
    return data[:9]


def event(number, *, wanted=True, **fields):
    """A JSON body of the usual 256 bytes, which begins with its label."""
    name = b"%09d" % number if wanted else UNWANTED
    start = b'{"n":"%b",%b,"note":"' % (name, json.dumps(fields, separators=(",", ":")).encode()[1:-1])
    return start + body(number, 254 - len(start)) + b'"}'


def event_label(data):
    return data[6:15]


class Ledger:
    def __init__(self, read=label):
        """An output is known by its topic, its ordering key, and what `read` makes of its body."""
        self._read, self._last_due = read, {}
        self.owed, self.lateness = {}, []
        self._faults = Counter({"repeated": 0, "unwanted": 0, "early": 0, "out of order": 0})

    def settle(self, requests):
        for at, request in requests:
            topic = request.topic.rpartition("/")[2]
            for message in request.messages:
                content, key = self._read(message.data), message.ordering_key
                if (due := self.owed.pop((topic, key, content), None)) is None:
                    self._faults["unwanted" if content == UNWANTED else "repeated"] += 1
                    continue
                self.lateness.append((at - due) * 1e3)
                self._faults["early"] += at < due
                if key:
                    self._faults["out of order"] += due < self._last_due.get(key, 0)
                    self._last_due[key] = due

    @property
    def faults(self):
        """A garbled or misrouted output counts as one lost and one repeated."""
        return {"lost": len(self.owed), **self._faults}

    def check(self):
        if found := [f"{count:,} {name}" for name, count in self.faults.items() if count]:
            raise Shortfall(", ".join(found))
