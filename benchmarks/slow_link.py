"""Relays a loopback port with 1 ms added each way: python benchmarks/slow_link.py PORT

It prints its own port, and ends when its input closes. It uses threads, since an event loop's timers are too coarse.
"""

import contextlib
import queue
import socket
import sys
import threading
import time

_ONE_WAY_SECONDS = 0.001


def _in_thread(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _read(source, in_transit):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            in_transit.put((time.monotonic() + _ONE_WAY_SECONDS, data))
    in_transit.put(None)


def _write(target, in_transit):
    with contextlib.suppress(OSError):
        for arrival, data in iter(in_transit.get, None):
            time.sleep(max(0, arrival - time.monotonic()))
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def _serve(listener, port):
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, target in (client, server), (server, client):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            in_transit = queue.SimpleQueue()
            _in_thread(_read, source, in_transit)
            _in_thread(_write, target, in_transit)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    _in_thread(_serve, listener, int(sys.argv[1]))
    print(listener.getsockname()[1], flush=True)
    sys.stdin.read()
