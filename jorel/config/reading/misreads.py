"""Valid YAML that would silently mean something else than it seems to. Each check compares a value with its text."""

import re
from collections.abc import Iterator

import yaml

_CEL_KEYS = (
    "when",
    "filter",
    "split",
    "delay",
    "key",
    "until",
    "rate-limit-by",
    "timezone-from",
    "time",
    "sum",
    "min",
    "max",
)
_CEL_STRING_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(//.*)""")
_VARIABLE = re.compile(r"\$\{[A-Z_][A-Z\d_]*(?=[}:?-])|\$\([A-Z_][A-Z\d_]*(?=\))|^\$[A-Z_][A-Z\d_]+$")
_ANY_CASE_VARIABLE = re.compile(rf"{_VARIABLE.pattern}|\$\{{[A-Za-z_][\w.]*(?=[}}:?-])")
_IN_PLACE_OF_VARIABLE = {"headers": "name the variable under headers-env", "url": "put the whole URL in url-env"}


def value_misreads(node: yaml.ScalarNode, keys: list[str]) -> Iterator[str]:
    """`keys` lead from the top of the document to the value."""
    source, end = node.start_mark.buffer or "", node.end_mark.index
    typed, following = source[node.start_mark.index : end], source[end : end + 3]
    is_free_form = "data" in keys or "settings" in keys
    is_cel = not is_free_form and (keys[-2:-1] == ["set"] or any(key in _CEL_KEYS for key in keys[-1:]))

    # Most comments are meant. `order #12` is not, and nor is `channel: #general`.
    if not node.style and re.fullmatch(r" #\w" if is_free_form and not node.value else r" #\d", following):
        yield "YAML takes the # and what follows as a comment: quote the value, or put a space after the #"
    if is_cel and "\n" in typed and any(comment not in typed for comment in _cel_comments(node.value)):
        yield "YAML joins these lines, so the // comment hides those after it: start the value with |"
    if is_cel and "\b" in node.value and "\\b" in typed:
        yield "in double quotes, YAML turns \\b into a backspace: write \\\\b"

    # A test's messages may hold anything, and a lower-case ${name} in a body or in CEL is likely a template's.
    if "tests" not in keys and not any(key.endswith("-env") for key in keys[-2:]):
        found = (_VARIABLE if is_cel or is_free_form else _ANY_CASE_VARIABLE).search(node.value)
        if found and found[0] in typed:
            yield _unfilled(found[0], keys)


def _cel_comments(cel: str) -> list[str]:
    return [comment.strip() for comment in _CEL_STRING_OR_COMMENT.findall(cel) if comment]


def _unfilled(opening: str, keys: list[str]) -> str:
    variable = opening + {"{": "}", "(": ")"}.get(opening[1], "")
    advice = next(
        (_IN_PLACE_OF_VARIABLE[key] for key in keys if key in _IN_PLACE_OF_VARIABLE), "write the value itself"
    )
    return f"{variable} is not filled in from the environment: {advice}, or write a real $ as \\u0024 in double quotes"


def lacks_colon(key: yaml.Node, value: yaml.Node) -> bool:
    """As the `world` of `{text: hello, world}` does, which YAML takes for a key with no value."""
    source, start, end = key.end_mark.buffer or "", key.end_mark.index, value.start_mark.index
    return value.value == "" and start <= end and ":" not in source[start:end]
