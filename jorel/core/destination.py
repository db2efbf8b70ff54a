"""Where a stored message goes, and how going there can fail. `str` gives the text that is stored and shown."""

from msgspec import Struct


class Topic(Struct, frozen=True):
    path: str

    def __str__(self) -> str:
        return self.path


class Sink(Struct, frozen=True):
    name: str

    def __str__(self) -> str:
        return f"sink:{self.name}"


class Feed(Struct, frozen=True):
    """The input of another pipeline."""

    pipeline: str

    def __str__(self) -> str:
        return f"pipeline:{self.pipeline}"


class RemoteStep(Struct, frozen=True):
    """What waits for one is no output yet, since it has still to run the rest of its route."""

    version: bytes

    def __str__(self) -> str:
        return f"remote:{self.version.hex()}"


Destination = Topic | Sink | Feed | RemoteStep


def parse_destination(text: str) -> Destination:
    match text.partition(":"):
        case "sink", ":", name:
            return Sink(name)
        case "pipeline", ":", name:
            return Feed(name)
        case "remote", ":", version:
            return RemoteStep(bytes.fromhex(version))
        case _:
            return Topic(text)


class PublishFailed(Exception):
    """The messages may or may not have landed, and another try may work. One of them may be the cause."""

    retry_after = 0  # how long the destination asked to be left alone for


class DestinationFailed(PublishFailed):
    """No message is the cause, so none would fare better."""


class Refused(PublishFailed):
    """The destination will never take some message of the batch. It need not say which."""
