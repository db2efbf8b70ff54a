"""When an output expires, how dead letters are counted, and the copies of them that go to the dead-letter topic."""

from itertools import islice

from jorel.core.destination import Destination, RemoteStep, Topic
from jorel.core.effects import DeadLetter, Effects, Outcome, Stage
from jorel.core.envelope import Envelope, published
from jorel.core.limits import MAX_ATTRIBUTES, attribute_flaw, flaw, shortened
from jorel.core.message import OUTPUT_ID, Message

COPIES_ROUTE = "(dead letters)"


def has_expired(due: int, destination: Destination, expires_after: int | None, now: int) -> bool:
    """What waits for a remote step is no output yet, and so does not expire."""
    return bool(expires_after and due <= now - expires_after and not isinstance(destination, RemoteStep))


def expired(output: Envelope, route: str, destination: Destination) -> DeadLetter:
    reason = "expired: it waited past its route's expires-after"
    return DeadLetter(output, reason, route, Stage.OUTPUT, str(destination), expired=True)


def damaged(stored: bytes, what: str, error: Exception, now: int, route: str = "") -> DeadLetter:
    """Sets aside a stored row that cannot be decoded, so that it stops nothing else."""
    holder = published(Message(stored), now, "damaged")
    return DeadLetter(
        holder, f"{what} cannot be decoded, and its stored bytes are the body: {error}", route, Stage.DAMAGED
    )


def announce(effects: Effects, topic: Topic | None, now: int) -> None:
    """Adds each dead letter's outcome to the effects, and its copy if there is a topic for those."""
    for letter in effects.dead:
        outcome = Outcome.EXPIRED if letter.expired else Outcome.DEAD
        effects.note(outcome, letter.route, [letter.envelope], letter.reason)
        if topic and letter.route != COPIES_ROUTE:
            effects.sends[COPIES_ROUTE, topic].append(_copy_of(letter, now))


def _copy_of(letter: DeadLetter, now: int) -> Envelope:
    """Pub/Sub must take the copy, whatever was wrong with the message."""
    message = letter.envelope
    about = {"jorel-reason": shortened(letter.reason), "jorel-stage": letter.stage.value, "jorel-route": letter.route}
    legal = (
        (name, value)
        for name, value in message.attributes.items()
        if name != OUTPUT_ID and not attribute_flaw(name, value)
    )
    attributes = dict(islice(legal, MAX_ATTRIBUTES - len(about) - 2)) | about
    copy = Envelope(message.data, attributes, "", message.publish_time, message.position, due=now)
    if flaw(copy):
        copy.data, attributes["jorel-body"] = b"", "left out: too large"
    return copy
