"""Gathering one id's story in one pipeline, through the changes of key that its messages went through.

The story holds all that happened under the id's own keys, and under those of the windows whose `key` has that value.
From any other key it takes only what happened to the same messages on the same route.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from jorel.core.effects import Outcome
from jorel.core.envelope import KEY_PREFIX_BYTES, id_of, key_of
from jorel.core.windows.step import own_key
from jorel.operations import waiting
from jorel.operations.inputs import KeyName
from jorel.operations.key_ids import key_range
from jorel.operations.waiting import Waiting
from jorel.store import dead_letters, history
from jorel.store.db.connections import Transaction
from jorel.store.dead_letters import KeyedLetter
from jorel.store.history import KeyEvent, Side
from jorel.store.keys import listing
from jorel.store.outbox.routes import routes_of

_MOST_KEYS = 20  # that one story follows, since each costs a search
_WINDOWS_A_ROUTE = 16  # that are looked for by name
_ENDS = frozenset(Outcome) - {Outcome.RECEIVED, Outcome.DUPLICATE}

_Message = tuple[str, bytes]  # a route and a position


@dataclass
class Story:
    tx: Transaction
    pipeline: str
    limit: int
    events: list[KeyEvent] = field(default_factory=list)
    waits: list[Waiting] = field(default_factory=list)
    letters: list[KeyedLetter] = field(default_factory=list)
    truncated: bool = False
    names: dict[bytes, str] = field(default_factory=dict)  # the ids that are known, by the hash in their keys
    _read: set[bytes] = field(default_factory=set)  # the hashes of the keys that are told in full

    async def gather(self, name: KeyName) -> None:
        first, last = key_range(self.pipeline, name)
        self.names[first[:KEY_PREFIX_BYTES]] = name.id
        await self._take_all(first, last)
        self.waits = [each.model_copy(update={"key_id": name.id}) for each in self.waits]
        await self._take_what_names_it(first[:KEY_PREFIX_BYTES])
        await self._take_its_windows(name)
        await self._follow()
        self._put_in_order()

    async def _take_all(self, first: bytes, last: bytes, route: str | None = None) -> None:
        self._read.add(first[:KEY_PREFIX_BYTES])
        events, more = await history.with_links(self.tx, self.pipeline, first, last, self.limit)
        waits, letters = await self._stored(first, last)
        self.truncated |= more
        self.events += [each for each in events if route in (None, each.route)]
        self.waits += [each for each in waits if route in (None, each.route)]
        self.letters += [each for each in letters if route in (None, each.route)]

    async def _stored(self, first: bytes, last: bytes) -> tuple[list[Waiting], list[KeyedLetter]]:
        waits, more = await waiting.of_keys(self.tx, first, last, self.limit)
        letters = await dead_letters.of_keys(self.tx, first, last, self.limit + 1)
        self.truncated |= more or len(letters) > self.limit
        return waits, letters[: self.limit]

    async def _take_what_names_it(self, key: bytes) -> None:
        """Where the id stands in for a window's own key. Its events are filed under the value of that key."""
        named = {each.link.other: each.route for each in self.events if each.link and each.link.side is Side.NAMED}
        for each in self.waits:
            if (value := each.aggregation_id) and key in self._windows_named(value, [each.route]):
                named[its_key := key_of(self.pipeline, "", value)] = each.route
                self.names[its_key] = value
        for prefix, route in {other[:KEY_PREFIX_BYTES]: route for other, route in named.items()}.items():
            await self._take_all(prefix, prefix + b"\xff", route)

    async def _take_its_windows(self, name: KeyName) -> None:
        """Open ones are found by name too, since they may outlast their history."""
        keys = {each.link.window for each in self.events if each.link and each.link.side is Side.CAME}
        if not name.type:
            routes = [route.name for route in await routes_of(self.tx, [self.pipeline])]
            keys |= {each.key for each in await listing.queues_of(self.tx, self._windows_named(name.id, routes))}
        for key in sorted(keys - self._read - {b""}):
            await self._take_all(key, key)

    def _windows_named(self, value: str, routes: list[str]) -> list[bytes]:
        steps = [f"{route}#{number}" for route in routes for number in range(_WINDOWS_A_ROUTE)]
        return [own_key(self.pipeline, step, value) for step in steps]

    async def _follow(self) -> None:
        followed: defaultdict[bytes, set[_Message]] = defaultdict(set)
        new, searches = self.events, 0
        while leads := self._leads(new, followed):
            new = []
            for key, messages in leads.items():
                if (searches := searches + 1) > _MOST_KEYS:
                    self.truncated = True
                    return
                followed[key] |= messages
                new += await self._take_some(key, messages)

    def _leads(self, events: list[KeyEvent], followed: dict[bytes, set[_Message]]) -> dict[bytes, set[_Message]]:
        """The other keys that these events name, the latest first, each with the messages to look for there."""
        leads: defaultdict[bytes, set[_Message]] = defaultdict(set)
        for event in reversed(events):
            for key in (event.link.other, event.link.window) if event.link else ():
                if key and key[:KEY_PREFIX_BYTES] not in self._read and _message(event) not in followed[key]:
                    leads[key].add(_message(event))
        return leads

    async def _take_some(self, key: bytes, messages: set[_Message]) -> list[KeyEvent]:
        events, more = await history.of_messages(self.tx, self.pipeline, key, messages, self.limit)
        self.events += events
        self.truncated |= more
        waits, letters = await self._stored(key, key)
        ids = {(route, id_of(position).decode()) for route, position in messages}
        # A window does not list its members, so it holds those of which no end is known.
        ended = {_message(each) for each in self.events if each.outcome in _ENDS}
        unended = {route for route, _ in messages - ended}
        self.waits += [each for each in waits if (each.route, each.message_id) in ids and each.topic]
        self.waits += [each for each in waits if each.route in unended and not each.topic and each not in self.waits]
        deaths = {(each.at, each.route) for each in events if each.outcome in (Outcome.DEAD, Outcome.EXPIRED)}
        self.letters += [each for each in letters if (each.created, each.route) in deaths]
        return events

    def _put_in_order(self) -> None:
        """A change of key is told once, though it is filed under both keys."""
        changes = {_change(each): each for each in self.events if each.link and each.link.side is not Side.NAMED}
        events = history.in_order([*(each for each in self.events if not each.link), *_chained(changes.values())])
        self.truncated |= len(events) > self.limit
        self.events = events[-self.limit :]


def keys_of(event: KeyEvent) -> tuple[bytes, bytes]:
    """The key before a change, and the one after it."""
    assert event.link
    return (event.key, event.link.other) if event.link.side is Side.LEFT else (event.link.other, event.key)


def _message(event: KeyEvent) -> _Message:
    return event.route, event.position


def _change(event: KeyEvent) -> tuple[object, ...]:
    return event.commit, _message(event), keys_of(event), event.link and event.link.window


def _chained(changes: Iterable[KeyEvent]) -> list[KeyEvent]:
    """Puts a change after the one that led to it. One commit can hold several of one message."""
    events = list(changes)
    before = {(each.commit, _message(each), new): old for each in events for old, new in [keys_of(each)] if old != new}

    def steps_before(event: KeyEvent) -> int:
        key, seen = keys_of(event)[0], set()
        while key not in seen and (earlier := before.get((event.commit, _message(event), key))) is not None:
            seen.add(key)
            key = earlier
        return len(seen)

    return sorted(events, key=steps_before)
