"""An HTTP sink on loopback. It is bare, so that it takes little from the cores that it shares with the service."""

import asyncio
import contextlib
import re

from google.pubsub_v1 import types

_LENGTH = re.compile(rb"(?i)\ncontent-length: *(\d+)")
_Request = types.PublishRequest.pb()


async def serve_webhook(stage):
    """Returns its URL. It answers as slowly as the broker, and each POST is recorded as a publish to `hook`."""

    async def serve(reader, writer):
        with contextlib.suppress(OSError, EOFError, RuntimeError), contextlib.closing(writer):
            while head := await reader.readuntil(b"\r\n\r\n"):
                data = await reader.readexactly(int(_LENGTH.search(head)[1]))
                stage.broker.record(_Request(topic="hook", messages=[{"data": data}]))
                await asyncio.sleep(stage.broker.latency)
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    stage.cleanup.callback(server.close)
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
