"""What a webhook posts, as Google's own receiver of Pub/Sub pushes reads it."""

import sys
import threading
from base64 import b64decode

import functions_framework
import pytest
from werkzeug.serving import make_server

from jorel import Message
from jorel.config.schema.connectors import WebhookSpec
from jorel.connectors.webhook import Webhook
from jorel.core.destination import Sink
from jorel.core.envelope import published

FUNCTION = """
received = []

def on_cloudevent(event):
    received.append(event.data["message"])

def on_event(data, context):
    received.append(data)
"""


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the framework makes deprecated calls of its own
@pytest.mark.parametrize("signature", ["cloudevent", "event"])
async def test_the_functions_framework_takes_the_pubsub_format(signature, tmp_path, monkeypatch):
    (source := tmp_path / "pushed_function.py").write_text(FUNCTION)
    # The framework changes all of these, and monkeypatch puts them back.
    monkeypatch.setenv("FUNCTION_TARGET", "")
    monkeypatch.setenv("FUNCTION_SIGNATURE_TYPE", signature)
    monkeypatch.setattr(sys, "path", list(sys.path))
    app = functions_framework.create_app(f"on_{signature}", str(source), signature)
    received = sys.modules.pop(source.stem).received

    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    webhook = Webhook(
        "hook", WebhookSpec.model_validate({"url": f"http://127.0.0.1:{server.port}", "format": "pubsub"})
    )
    try:
        await webhook.publish(
            Sink("hook"), [published(Message(b"\xffhello", {"jorel-id": "1", "kind": "greeting"}), 0, "")]
        )
    finally:
        await webhook.aclose()
        server.shutdown()

    [message] = received
    assert (b64decode(message["data"]), message["attributes"]["kind"]) == (b"\xffhello", "greeting")
