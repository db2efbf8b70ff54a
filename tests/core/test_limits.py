"""The core's idea of Pub/Sub's limits, against real protobuf and the built-in server's own statement of them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jorel.connectors.pubsub.wire import PublishRequest
from jorel.core import limits
from jorel.core.message import Message
from jorel.dev.broker import Refusal
from jorel.dev.broker.rules import check_publish

LONGEST_TOPIC = f"projects/{'p' * 30}/topics/{'t' * 255}"


def request_of(messages, topic=LONGEST_TOPIC):
    fields = [{"data": m.data, "attributes": m.attributes, "ordering_key": m.ordering_key} for m in messages]
    return PublishRequest(topic=topic, messages=fields)


@pytest.mark.parametrize(
    ("legal", "illegal"),
    [
        ({str(n): "" for n in range(100)}, {str(n): "" for n in range(101)}),
        ({"é" * 128: ""}, {"é" * 128 + "x": ""}),
        ({"a": "é" * 512}, {"a": "é" * 512 + "x"}),
        ({"googclient_traceparent": ""}, {"GOOGle": ""}),
        ({" ": ""}, {"": "x"}),
    ],
)
def test_attribute_limits_are_pubsubs_to_the_byte(legal, illegal):
    assert limits.flaw(Message(b"x", legal)) is None
    check_publish(request_of([Message(b"x", legal)]))
    assert limits.flaw(Message(b"x", illegal))
    with pytest.raises(Refusal):
        check_publish(request_of([Message(b"x", illegal)]))


@pytest.mark.parametrize("attributes", [{}, {f"{n:0256}": "v" * 1024 for n in range(99)}])
def test_the_largest_message_that_passes_fits_a_request_with_its_id(attributes):
    size = limits.MAX_MESSAGE_BYTES - limits.wire_size(Message(b"", attributes, "k" * 1024))
    assert size > limits.SAFE_BODY_BYTES
    assert limits.flaw(Message(bytes(size), attributes, "k" * 1024)) is None
    assert "bytes" in limits.flaw(Message(bytes(size + 1), attributes, "k" * 1024))
    check_publish(request_of([Message(bytes(size), attributes | {"jorel-id": "0" * 32}, "k" * 1024)]))


TEXT = st.text(max_size=3) | st.sampled_from(["é" * 64, "x" * 127, "x" * 256])


@given(st.sampled_from([0, 127, 128, 20_000, 3_000_000]), st.dictionaries(TEXT, TEXT), TEXT)
def test_a_size_is_never_underestimated(size, attributes, ordering_key):
    message = Message(bytes(size), attributes, ordering_key)
    assert limits.wire_size(message) >= request_of([message], topic="").ByteSize()


RUNS = st.tuples(st.sampled_from([(1, 1), (1, 1100), (9_000, 1100), (3_400_000, 3)]), st.sampled_from(["", "a"]))


@settings(max_examples=20)
@given(st.lists(RUNS, max_size=4))
def test_requests_are_legal_and_keep_every_message_in_order(runs):
    messages = [message for (size, count), key in runs for message in [Message(bytes(size), {}, key)] * count]
    requests = list(limits.requests(messages))
    assert [message for request in requests for message in request] == messages
    for request in requests:
        check_publish(request_of(request))
