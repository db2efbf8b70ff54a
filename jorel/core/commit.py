"""What a commit stores, given its effects and the states of their keys. The store and the simulator both go by this.

A commit has these steps:

1. It locks the keys that its effects name. One that already holds some keys hands over what names any other.
2. `resolve` leaves the marks on the keys, makes the effects obey them, and queues the new members.
3. `controls.make_stored_obey` and `outputs.supersede` say which stored outputs change.
4. It stores the keys, the outputs, the dead letters and the outcomes.
"""

from collections import defaultdict
from collections.abc import Set

from jorel.core import controls, dead_letters
from jorel.core.destination import Topic
from jorel.core.effects import Effects
from jorel.core.key_state import Arrival, KeyStates
from jorel.core.windows.arrive import arrive, put_away
from jorel.core.windows.step import WindowsByVersion


def resolve(
    given: Effects, states: KeyStates, windows: WindowsByVersion, dead_letter_topic: Topic | None, now: int
) -> Effects:
    """Returns the effects to store, and saves each state that it changes. `given` stays as it is."""
    effects = given.copy()
    by_key: dict[bytes, list[Arrival]] = defaultdict(list)
    controls.count_unmatched(effects, states)
    for mark in effects.marks:
        controls.leave_mark(states[mark.key], mark, now)
        by_key[mark.key] = []
    controls.make_new_obey(effects, states)
    for arrival in effects.arrivals:
        by_key[arrival.key].append(arrival)
    effects.arrivals = []
    for key, arrivals in by_key.items():
        state = states[key]
        for arrival in arrivals:
            arrive(state, arrival, windows, effects, now)
        for queue in state.queues:
            if queue.members:
                put_away(key, state, queue, states, now)
        states.save(key, state)
    dead_letters.announce(effects, dead_letter_topic, now)
    return effects


def split_by_keys(given: Effects, held: Set[bytes]) -> tuple[Effects, Effects | None]:
    """The effects that can be committed while holding only these keys, and the rest, if there are any."""
    if given.keys_named() <= held:
        return given, None
    now, later = given.copy(), Effects()
    for bound_for, messages in given.sends.items():
        # They stay together, so that none overtakes another.
        if any(message.key and message.key not in held for message in messages):
            later.sends[bound_for] = now.sends.pop(bound_for)
    later.arrivals, now.arrivals = now.arrivals, []
    later.dead, now.dead = now.dead, []
    return now, later
