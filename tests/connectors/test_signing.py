from base64 import b64encode

import pytest
import standardwebhooks

from jorel import JorelError, parse_config
from jorel.connectors.signing import Signer
from tests.support.connectors import Receiver
from tests.support.world import message


def whsec(key):
    return "whsec_" + b64encode(key).decode()


NEW, OLD, OTHER = whsec(b"n" * 32), whsec(b"o" * 24), whsec(b"x" * 64)


def verifies(secret, body, headers):
    try:
        standardwebhooks.Webhook(secret).verify(body, headers, json_parse=False)
    except standardwebhooks.WebhookVerificationError:
        return False
    return True


async def test_every_try_verifies_with_each_secret_and_keeps_its_id(world):
    failures = [503]

    async def answer(_, body):
        return failures.pop() if body == b"again" and failures else 200

    async with Receiver(answer) as receiver:
        replica = await world.start(
            """
            sinks:
              raw: {webhook: {url-env: HOOK, signing-secret-env: SECRETS}}
              push: {webhook: {url-env: HOOK, signing-secret-env: SECRETS, format: pubsub}}
            default: {delay: 0s, steps: [send: {sink: raw}, send: {sink: push}]}
            """,
            HOOK=receiver.url,
            SECRETS=f"{NEW} {OLD}\n",
        )
        await world.send(message("again"), message('{"é": 1}'), message(b"\xff\0"))
        await world.settled()
    await replica.stop()

    assert len(receiver.posts) == 7
    for post in receiver.posts:
        assert [verifies(each, post.body, post.headers) for each in (NEW, OLD, OTHER)] == [True, True, False]
        assert not verifies(NEW, post.body + b" ", post.headers)
        assert post.headers["webhook-id"] == post.headers["jorel-id"]
    first, second = (post.headers["webhook-id"] for post in receiver.posts if post.body == b"again")
    assert first == second
    assert NEW[6:] not in replica.output


async def test_a_replica_does_not_start_with_a_bad_secret(world):
    await world.configure(
        """
        sinks: {hook: {webhook: {url: 'http://127.0.0.1:1', signing-secret-env: SECRETS}}}
        default: {steps: [send: {sink: hook}]}
        """
    )
    replica = world.launch(SECRETS="hush")
    assert await replica.exited() == 1
    assert "sink 'hook': the secret in SECRETS does not start with whsec_" in replica.output
    assert "hush" not in replica.output


@pytest.mark.parametrize(
    ("secrets", "cause"),
    [
        ("", "is not set"),
        ("whsec_hush!", "the secret in SECRETS is not base64"),
        ("whsec_hush", "must hold 24 to 64 bytes"),
        (f"{NEW} hush", "secret 2 in SECRETS does not start with whsec_"),
    ],
)
def test_a_bad_secret_is_explained_and_not_shown(monkeypatch, secrets, cause):
    monkeypatch.setenv("SECRETS", secrets)
    with pytest.raises(JorelError, match=cause) as raised:
        Signer("SECRETS", "sink 'hook'")
    assert "hush" not in str(raised.value)


def test_padding_may_be_missing_and_an_id_has_no_dot(monkeypatch):
    monkeypatch.setenv("SECRETS", f"{NEW} {NEW.rstrip('=')}")
    headers = Signer("SECRETS", "sink 'hook'").headers("a.b", 1, b"")
    padded, bare = headers["webhook-signature"].split()
    assert (headers["webhook-id"], padded) == ("a%2Eb", bare)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("signing-secret-env: SECRETS, headers: {Webhook-Id: a}", "is set by Jor-El"),
        ("signing-secret-env: whsec_hush+=", "name of an environment variable"),
        ("signing-secret-env: whsec_hush", "name of an environment variable"),
    ],
)
def test_a_mistake_in_the_config_is_named(settings, cause):
    sinks = f"sinks: {{hook: {{webhook: {{url-env: HOOK, {settings}}}}}}}"
    with pytest.raises(JorelError, match=cause) as raised:
        parse_config(f"project-id: p\ningress-subscription: input\ndefault: {{topic-name: out}}\n{sinks}")
    assert "hush" not in str(raised.value)
