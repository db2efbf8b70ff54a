"""One pipeline's output as the input of another."""

from jorel.core.message import DELAY, OUTPUT_ID, Message, position


def as_input(output: Message) -> Message:
    """Published when it fell due, under its jorel-id, so that a repeat is known as a redelivery."""
    attributes = {DELAY: "0", **output.attributes}
    return Message(
        output.data, attributes, output.ordering_key, output.due, position(output.due, attributes[OUTPUT_ID])
    )
