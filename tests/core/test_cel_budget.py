"""Expressions whose values blow up are dead letters, and ordinary ones work on large bodies."""

import pytest

from jorel.core.expressions.environment import ENVIRONMENT
from jorel.core.expressions.metering import metered
from jorel.core.expressions.source import with_ordered_maps
from tests.support.steps import reasons, through, values

ORDER = {"id": 7, "note": "n" * 50_000, "lines": [{"sku": f"sku-{n:05}", "count": n % 7} for n in range(2_500)]}
DOUBLING = "".join(f"cel.bind(v{n + 1}, v{n} + v{n}, " for n in range(14)) + "size(v14)" + ")" * 14


def setting(source, body):
    return through(f"- set:\n    data: >-\n      {source}", body)


@pytest.mark.parametrize(
    "source",
    [
        "data.lines.map(l, {'line': l, 'order': data})",
        "data.lines.map(l, data)",
        "data.lines.map(l, [l, data.note])",
        "toJson(data.lines.map(l, data.lines))",
        "data.lines.map(l, toJson(data)).size()",
        "data.lines.filter(l, data.note.upperAscii().contains(l.sku))",
        "data.lines.exists(l, data.note + l.sku == '') || true",
        "data.lines.slice(0, 90).map(a, data.lines.slice(0, 90).map(b, data.note))",
        "data.lines.map(l, l.sku).join(data.note)",
        "data.note.replace('n', data.note)",
        "data.lines.all(l, lists.range(900000).size() > 0)",
        "[data.note]" + ".map(x, [x, x, x, x, x, x, x, x, x, x])" * 4,
        f"cel.bind(v0, data.note, {DOUBLING})",
    ],
)
def test_an_expression_that_blows_up_is_one_dead_letter(source):
    run = setting(source, ORDER)
    [reason] = reasons(run)
    assert reason.endswith("it makes over 40,000,000 bytes of values") and not run.outputs


def test_assignments_that_each_double_the_body_are_stopped():
    assignments = ", ".join(f"data.copy{n}: data" for n in range(12))
    [reason] = reasons(through(f"- set: {{{assignments}}}", ORDER))
    assert reason.endswith("it sets over 40,000,000 bytes in one message")


def test_nested_objects_count_as_values():
    [reason] = reasons(setting("size(data)", [{"a": {"b": {"c": {"d": 0}}}}] * 101_000))
    assert reason.endswith("the body holds over 500,000 values")


def test_one_input_cannot_fan_out_without_limit():
    topics = ", ".join(f"out{n}" for n in range(30))
    run = through(f"- send: [{topics}]", b"x" * 9_000_000, b"small")
    assert "over 250,000,000 bytes" in reasons(run)[0] and len(run.outputs) == 31


def test_ordinary_expressions_work_on_a_5_mb_order():
    lines = [{"sku": f"s{n}", "count": n % 7, "text": "t" * 520} for n in range(9_000)]
    order = {"id": 7, "lines": lines}
    assert values(setting("data.lines.map(l, l.sku)", order)) == [[line["sku"] for line in lines]]
    assert values(setting("data.lines.filter(l, l.count > 0)", order)) == [[each for each in lines if each["count"]]]
    split = through("- split: \"data.lines.map(l, {'line': l, 'order': data.id})\"", order)
    assert values(split) == [{"line": line, "order": 7} for line in lines]


@pytest.mark.parametrize("count", [0, 200, 201, 400, 1_001])
def test_long_lists_give_what_short_ones_do(count):
    numbers = [n * 7919 % 1009 for n in range(count)]
    assert values(setting("data.map(n, n > 5, [n, [n]])", numbers)) == [[[n, [n]] for n in numbers if n > 5]]
    assert values(setting("data.sortBy(n, -n)", numbers)) == [sorted(numbers, reverse=True)]


@pytest.mark.parametrize(
    "source",
    [
        "data.a.map(a, a.b.map(b, b.c.filter(c, c.d.exists(d, d + 'x' == c.e.trim())).map(c, {'k': c.f + 1.5e+3})))",
        "{'a': {'b': data.l.map(x, {'c': x.s.split(',').map(p, p.trim().lowerAscii()).join('-') + '!'})}}",
        "data.l.filter(x, x.a).sortBy(x, x.b).map(x, x.?c.orValue(-1) + .5).reverse()[?0].optMap(x, x + 1).orValue(0)",
        f"cel.bind(v0, data.note, {DOUBLING})",
    ],
)
def test_deep_expressions_are_still_metered(source):
    ENVIRONMENT.compile(metered(with_ordered_maps(source)))
