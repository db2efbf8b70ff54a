"""Encoding and decoding a whole body."""

import base64
import gzip
import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from jorel.core.envelope import Envelope
from jorel.core.failure import StepFailed
from jorel.core.steps.base import Step, StepContext

MAX_UNZIPPED_BYTES = 20_000_000
_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")


@dataclass
class Recode(Step):
    recode: Callable[[bytes], bytes]

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        passed = []
        for message in batch:
            passed.append(replace(message, data=(data := self.recode(message.data))))
            context.spend(len(data) - len(message.data))
        return passed


def _unzip(data: bytes) -> bytes:
    # Gzip ends with its unzipped size. That can understate it, but it spares most bombs the unzipping.
    if data.startswith(b"\x1f\x8b") and int.from_bytes(data[-4:], "little") > MAX_UNZIPPED_BYTES:
        raise StepFailed(f"the body unzips to over {MAX_UNZIPPED_BYTES:,} bytes, or is cut short")
    try:
        unzipped = gzip.GzipFile(fileobj=io.BytesIO(data or b"\0")).read(MAX_UNZIPPED_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise StepFailed(f"the body is not gzip: {error}") from None
    if len(unzipped) > MAX_UNZIPPED_BYTES:
        raise StepFailed(f"the body unzips to over {MAX_UNZIPPED_BYTES:,} bytes")
    return unzipped


def _from_base64(data: bytes) -> bytes:
    """Takes either alphabet, line breaks, and no padding."""
    text = data.translate(_STANDARD_ALPHABET, b" \t\r\n").rstrip(b"=")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except ValueError as error:
        raise StepFailed(f"the body is not base64: {error}") from None


ENCODERS: dict[str, Callable[[bytes], bytes]] = {
    "base64": base64.b64encode,
    "gzip": lambda data: gzip.compress(data, compresslevel=6, mtime=0),
}
DECODERS: dict[str, Callable[[bytes], bytes]] = {"base64": _from_base64, "gzip": _unzip}
