"""The copy of a dead letter that goes to the dead-letter topic. Pub/Sub must take it, whatever was wrong with it."""

from itertools import islice

from jorel.core.limits import MAX_ATTRIBUTES, attribute_flaw, flaw, shortened
from jorel.core.message import OUTPUT_ID, Message
from jorel.core.plan import DeadLetter

ROUTE = "(dead letters)"


def copy_of(letter: DeadLetter, now: int) -> Message:
    message = letter.message
    about = {"jorel-reason": shortened(letter.reason), "jorel-stage": letter.stage.value, "jorel-route": letter.route}
    legal = (
        (name, value)
        for name, value in message.attributes.items()
        if name != OUTPUT_ID and not attribute_flaw(name, value)
    )
    attributes = dict(islice(legal, MAX_ATTRIBUTES - len(about) - 2)) | about
    copy = Message(message.data, attributes, "", message.publish_time, message.position, now)
    if flaw(copy):
        copy.data, attributes["jorel-body"] = b"", "left out: too large"
    return copy
