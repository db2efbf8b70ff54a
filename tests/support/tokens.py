"""An OAuth token endpoint on loopback, whose tokens soon expire."""

import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.auth._helpers import REFRESH_THRESHOLD

_USED_FOR = 2  # seconds, after which Google's library asks for the next token
_ACCEPTED_FOR = 4


class Tokens:
    """While `failing_after` is set, each request waits that many seconds and is then refused."""

    def __init__(self):
        self.issued, self.refused, self.failing_after = {}, 0, None
        self._closed = threading.Event()

    def __enter__(self):
        tokens = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                status, body = tokens._answer()
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def accepts(self, token):
        fresh = token in self.issued and time.monotonic() - self.issued[token] < _ACCEPTED_FOR
        self.refused += not fresh
        return fresh

    def write_credentials(self, path):
        """Not a service account's key, with which the library signs its own tokens and asks no endpoint."""
        credentials = dict.fromkeys(["audience", "client_id", "client_secret", "refresh_token"], "for-tests")
        url = f"http://127.0.0.1:{self._server.server_port}/token"
        path.write_text(json.dumps(credentials | {"type": "external_account_authorized_user", "token_url": url}))
        return path

    def _answer(self):
        if (seconds := self.failing_after) is not None:
            self._closed.wait(seconds)
            return 400, {"error": "invalid_grant"}
        token = secrets.token_hex(8)
        self.issued[token] = time.monotonic()
        return 200, {"access_token": token, "expires_in": REFRESH_THRESHOLD.seconds + _USED_FOR}
