"""What the commands tell someone who tries out keys and controls from events."""

import re

import pytest

from tests.support.commands import jorel
from tests.support.events import EXPIRY, HEAD


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.yaml").write_text(HEAD + EXPIRY)
    return tmp_path


async def test_check_shows_where_each_route_and_its_controls_come_from(folder):
    table = (await jorel("check", cwd=folder)).out.splitlines()[1:]
    assert [re.split("  +", line) for line in table] == [
        ["ROUTE", "SUBSCRIPTION", "MESSAGE-TYPE", "TOPICS"],
        ["expire", "created", "-", "projects/p/topics/expired"],
        ["expire", "paid", "-", "(cancel-on)"],
        ["expire", "paid", "-", "(flush-on)"],
        ["default", "created, paid", "-", "(dropped)"],
    ]


async def test_try_says_what_became_of_each_line(folder):
    lines = [
        '{"data": {"order": {"id": 1}}, "attributes": {"jorel-dedup-id": "a"}}',
        '{"data": {"order": {"id": 1}}, "attributes": {"jorel-dedup-id": "a"}}',
        '{"data": {"order_id": 1, "state": "pending"}, "subscription": "paid"}',
        '{"data": {"order_id": 1, "state": "paid"}, "subscription": "paid"}',
        '{"data": {"order": {"id": 2}}, "attributes": {"jorel-repeat": "1h"}}',
    ]
    result = await jorel("try", cwd=folder, stdin="\n".join(lines).encode())
    assert [line.partition(" at 0s")[0] for line in result.out.splitlines() if "topic-name" not in line] == [
        "line 1",
        "line 2",
        "  dropped: it is a duplicate",
        "line 3",
        "  dropped: it matches no route",
        "line 4",
        "  acts as a cancel on its key, of type expire",
        "  expire: 1 message cancelled",
        "line 5",
        "  expire: repeats, first at 1h1s (a wait line lets it tick)",
    ]
