"""One pipeline's output as the input of another."""

from jorel.core.envelope import Envelope, position_following
from jorel.core.message import DELAY, OUTPUT_ID
from jorel.core.receipts import Origin

FEEDS = Origin("pipeline:")


def as_input(output: Envelope) -> Envelope:
    """It is published when it could first go out, and its id is its jorel-id, so a repeat is known as a redelivery."""
    published = max(output.due, output.publish_time)
    position = position_following(output.position, published, output.attributes[OUTPUT_ID])
    return Envelope(output.data, {DELAY: "0", **output.attributes}, output.ordering_key, published, position)
