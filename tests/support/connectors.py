"""A webhook's receiver, a remote step's server and plugins, all on loopback."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import grpc
from aiohttp import web
from pydantic import BaseModel

import jorel
from jorel.connectors.remote import Request, Response


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Posted:
    path: str
    headers: dict
    body: bytes
    status: int


class Receiver:
    """`answer(request, body)` gives a status or a whole response."""

    def __init__(self, answer, tls=None):
        self.posts, self.port, self._answer, self._tls = [], free_port(), answer, tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._receive), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._tls).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @property
    def landed(self):
        return [post.body.decode() for post in self.posts if post.status == 200]

    async def _receive(self, request):
        body = await request.read()
        answer = await self._answer(request, body)
        response = web.Response(status=answer) if isinstance(answer, int) else answer
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.posts.append(Posted(request.path, headers, body, response.status))
        return response


class StepServer:
    """`transform(message, context)` gives the fields of one result."""

    def __init__(self, transform, tls=None):
        self._tls = tls
        self.transform, self.address, self.seen = transform, f"127.0.0.1:{free_port()}", []

    def __enter__(self):
        handler = grpc.unary_unary_rpc_method_handler(self._serve, Request.FromString, Response.SerializeToString)
        self._server = grpc.server(ThreadPoolExecutor(4))
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("jorel.step.v1.Step", {"Transform": handler})]
        )
        if self._tls:
            self._server.add_secure_port(self.address, self._tls)
        else:
            self._server.add_insecure_port(self.address)
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()

    def _serve(self, request, context):
        self.seen += request.messages
        results = [self.transform(message, context) for message in request.messages]
        return Response(results=[result for result in results if result is not None])


def shouted(message, _=None):
    output = {"data": message.data.upper(), "attributes": message.attributes, "ordering_key": message.ordering_key}
    return {"outputs": [output]}


class Letters(jorel.SourcePlugin):
    """Fails once after its first batch, and so reads that batch twice."""

    failed = False

    async def read(self, store):
        await store(jorel.Message(name.encode(), {"jorel-dedup-id": name}) for name in ("a", "refuse", "flaky"))
        if not self.failed:
            self.failed = True
            raise ConnectionError("lost it")
        await store([jorel.Message(b"illegal", {"number": 1}), jorel.Message(b"z")])
        await asyncio.Event().wait()


class Appender(jorel.SinkPlugin):
    class Settings(BaseModel):
        path: Path

    batch_size = 10
    failed = False

    async def publish(self, messages):
        bodies = [message.data.decode() for message in messages]
        if "refuse" in bodies:
            raise jorel.Refused("not that one")
        if "poison" in bodies:
            raise OSError("it broke")
        if "flaky" in bodies and not self.failed:
            self.failed = True
            raise OSError("busy")
        with self.settings.path.open("a") as file:
            file.writelines(f"{body}\n" for body in bodies)
