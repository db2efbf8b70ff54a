"""Who may do what, and the record of who did."""

import getpass
import json

import httpx
import pytest

from jorel.config import parse_config
from jorel.core.times import DAY
from jorel.errors import JorelError
from jorel.operations import controls
from jorel.operations.inputs import KeyName
from jorel.store import audit
from jorel.web.api import create_api
from jorel.web.roles import least_role
from jorel.web.tokens import Role, Token, tokens_of
from tests.support.admin import Api
from tests.support.timeline import published
from tests.support.world import message
from tests.web.served import address_of

CONFIG = """
project-id: p
ingress-subscription: ingress-subs
default: {topic-name: out}
routing:
  - {message-type: timed, topic-name: out, steps: [delay: data.at]}
  - {message-type: all, topic-name: out, aggregation: all}
tokens:
  support: {role: viewer, token-env: SUPPORT_TOKEN}
  on-call: {role: operator, token-env: ON_CALL_TOKEN}
"""
FOR_VIEWERS = """
me status charts waiting waiting/count trace audit reroute/count dead-letters dead-letters/count
pipelines pipelines/graph pipelines/show pipelines/history
"""
FOR_OPERATORS = """
cancel flush flush-route pause resume dead-letters/{id} dead-letters/replay
cancel-keys flush-keys waiting/cancel waiting/flush waiting/export
"""


@pytest.fixture
async def apis(store):
    """A viewer's, an operator's and an admin's."""
    config = parse_config(CONFIG)
    await store.start(config.pipeline)
    tokens = [Token(f"{role}-secret", f"the-{role}", role) for role in Role]
    transport = httpx.ASGITransport(create_api(store.database, tokens, lambda _: store.pipeline, config))
    return [
        Api(
            httpx.AsyncClient(
                transport=transport, base_url="http://jorel/api/v1", headers={"authorization": f"Bearer {each.text}"}
            )
        )
        for each in tokens
    ]


async def test_every_operation_is_open_to_just_its_roles(apis):
    paths = (await apis[0].get("openapi.json"))["paths"]
    open_to = [
        FOR_VIEWERS.split(),
        (FOR_VIEWERS + FOR_OPERATORS).split(),
        [each.removeprefix("/api/v1/") for each in paths],
    ]
    for api, expected in zip(apis, open_to, strict=True):
        allowed = {}
        for path, methods in paths.items():
            for method, operation in methods.items():
                short = path.removeprefix("/api/v1/")
                if (await api.client.request(method, short.format(id=1), content=b"{")).status_code != 403:
                    allowed[operation["operationId"]] = short
        assert set(allowed.values()) == set(expected)
        assert sorted((await api.get("me"))["may"]) == sorted(allowed)
    assert least_role("a_new_operation") is Role.ADMIN


async def test_a_viewer_learns_nothing_of_a_body_even_from_a_failure_that_quotes_it(store, apis):
    viewer, operator, _ = apis
    await store.receive([published("a", 0, data=b'{"at": "4242-card"}', message_type="timed")])
    for path, query in (("dead-letters", {}), ("trace", {"id": "k"})):
        assert "4242-card" in json.dumps(await operator.get(path, **query))
        seen = json.dumps(await viewer.get(path, **query))
        assert "4242" not in seen
        assert "step 1 (delay): (hidden from a viewer)" in seen
    await viewer.get("dead-letters/count", 403, reason="4242")
    for path in ("waiting", "waiting/count", "dead-letters", "dead-letters/count"):
        await viewer.get(path, 403, where="true")
        assert "4242" not in json.dumps(await viewer.get(path, due_after="2020-01-01T00:00:00Z"))
    await viewer.get("waiting", 403, bodies=True)


async def test_each_action_is_recorded_with_who_and_how_many_and_no_content(store, apis):
    viewer, operator, admin = apis
    await store.receive([published(n, 0, 900, key="order-1042") for n in range(3)])
    await store.receive([published(f"bad-{n}", 0, None, key=f"bad-{n}") for n in range(2)])
    await store.receive([published("member", 0, 900, key="cart", message_type="all")])
    for api, path, body in [
        (admin, "reroute", {"old": "out", "new": "other"}),
        (operator, "cancel", {"id": "order-1042"}),
        (operator, "pause", {"route": "all"}),
        (operator, "flush-route", {"route": "all"}),
        (operator, "dead-letters/replay", {"ids": [1], "set": {"delay": "1h", "card": "4242"}}),
        (admin, "dead-letters/purge", {"reason": "no delay"}),
        (admin, "pipelines/apply", {"document": "name: team\ndefault: {topic-name: out}"}),
    ]:
        await store.move(store.now + 1)
        await api.post(path, **body)
    await viewer.post("cancel", 403, id="cart")
    entries = await viewer.pages("audit", limit=2)
    assert [(each["who"], each["action"], each["count"]) for each in reversed(entries)] == [
        ("the-admin", "reroute", 3),
        ("the-operator", "cancel", 3),
        ("the-operator", "pause", 1),
        ("the-operator", "flush", 1),
        ("the-operator", "replay", 1),
        ("the-admin", "purge", 1),
        ("the-admin", "apply", 1),
    ]
    stored = str(await store.rows("SELECT who, action, target, in_pipeline, route, keys FROM audit"))
    assert [text for text in ("order-1042", "4242", "no delay") if text in stored] == []
    assert [each["action"] for each in await viewer.pages("audit", id="order-1042")] == ["cancel"]
    for key, told in [
        ("order-1042", "cancel by the-operator"),
        ("cart", "flush by the-operator"),
        ("bad-0", "replay by the-operator"),
        ("bad-1", "purge by the-admin"),
    ]:
        assert told in [each["detail"] for each in (await viewer.get("trace", id=key))["events"]]


async def test_an_action_that_fails_is_not_recorded_and_a_record_lasts_90_days(store, apis, monkeypatch):
    async def fail(*_):
        raise JorelError("it failed late")

    viewer, operator, _ = apis
    with monkeypatch.context() as patched:
        patched.setattr(controls, "routes_of", fail)
        await operator.post("flush", 400, id="k")
    await controls.cancel(store.database, KeyName(id="k"))
    for days, kept in ((89, 1), (2, 0)):
        store.now += days * DAY
        await store.run(audit.prune)
        assert len(await viewer.pages("audit")) == len(await store.rows("SELECT FROM audit")) == kept


def test_tokens_must_be_set_and_must_differ(monkeypatch):
    config = parse_config(CONFIG)
    monkeypatch.setenv("SUPPORT_TOKEN", "same")
    with pytest.raises(JorelError, match="token 'on-call' needs the environment variable ON_CALL_TOKEN"):
        tokens_of(config, None)
    assert [each.name for each in tokens_of(config, "other", needs_all=False)] == ["admin", "support"]
    with pytest.raises(JorelError, match="the tokens 'admin' and 'support' are the same"):
        tokens_of(config, "same")
    with pytest.raises(JorelError, match=r":9: .*'admin' is the name"):
        parse_config(CONFIG.replace("support:", "admin:"))


async def test_a_replica_takes_named_tokens_and_logs_the_actions_of_the_command_too(world):
    replica = await world.start(CONFIG, JOR_EL_HTTP_PORT="0", SUPPORT_TOKEN="s-1\n", ON_CALL_TOKEN="o-2")
    await world.send(message("a", delay="1h", aggregation_id=1042))
    await world.stored("outbox", 1)
    async with httpx.AsyncClient(base_url=f"{await address_of(replica)}/api/v1") as client:
        for token, code in (("s-1", 403), ("o-2", 200), ("o-3", 401)):
            answer = await client.post("pause", json={"route": "all"}, headers={"authorization": f"Bearer {token}"})
            assert answer.status_code == code
    assert (await world.jorel("cancel", "1042")).code == 0
    await replica.logged("an operator acted", 2)
    [(role,)] = world.sql("SELECT session_user::text")
    by_hand = f"{getpass.getuser()} as {role}"
    assert [(each["who"], each["action"]) for each in replica.logs("an operator acted")] == [
        ("on-call", "pause"),
        (by_hand, "cancel"),
    ]
    assert by_hand in (await world.jorel("audit", "--id", "1042")).out
