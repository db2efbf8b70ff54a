"""The interpreter's errors, put so that they name the cause and what to write."""

import re
from typing import Any

OPTIONAL = "it gives an optional, which is not a value yet: add a default, as in data.?n.orValue(0)"

_COMPILE_ERROR = re.compile(r"<input>:\d+:\d+: (.*)")
_NAMESPACE = re.compile(r"undeclared reference to '(base64|cel|lists|math|optional|strings)'")
_UNDECLARED = re.compile(r"undeclared reference to '(\w+)'")
_BODY_PATH = re.compile(r"\bdata((?:\.\??\w+|\[\??\d+\]|\[\??'[^']*'\]|\[\??\"[^\"]*\"\])*)")
_PATH_PART = re.compile(r"""\.\??(\w+)|\[\??(\d+)\]|\[\??['"](.*?)['"]\]""")
_NOT_A_CONTAINER = ("Applying SELECT to non-message type", "_[?_]", "<iter_range>")
_NULL_HINT = "has() and .? take null for a value, so test it with != null"


def compile_reason(source: str, error: str) -> str:
    found = _COMPILE_ERROR.search(error)
    reason = found[1].replace(" (in container '')", "") if found else error.partition("\n")[0]
    if namespace := _NAMESPACE.match(reason):
        for name in _UNDECLARED.findall(error):
            if f"{namespace[1]}.{name}(" in source:
                return f"there is no function {namespace[1]}.{name}"
    if re.search(r"attributes\.\w+-\w", source):
        reason += "; write a name with a hyphen as attributes['message-type']"
    elif "undeclared reference" in reason:
        if re.fullmatch(r"\w+(\.\w+)*", source) and not source.startswith("data"):
            reason += f"; a field of the body is data.{source}"
        if re.fullmatch(r"[\w -]+", source):
            reason += f"""; values are CEL, so text needs quotes of its own: '"{source}"'"""
    return reason


def failure_reason(source: str, error: str, data: Any) -> str:
    """`error` starts with the interpreter's status code, and `data` is the body as the expression saw it."""
    code, _, reason = error.partition(": ")
    if code == "NOT_FOUND":
        return f"{reason} (guard an optional field with has())"
    if any(sign in reason for sign in (OPTIONAL, "Unimplemented type: 17", "with an exception set", "(*opaque*)")):
        return OPTIONAL
    if "String to Duration conversion failed" in reason:
        return "duration() takes a number with h, m, s, ms, us or ns, such as '1h30m': write a day as '24h'"
    if re.search(r"overloads.*\bstruct\b", reason):  # the only struct is a HugeInteger
        return "it computes with an integer that does not fit in 64 bits"
    if "null_type" in reason or any(sign in reason for sign in _NOT_A_CONTAINER):
        cause = reason if "null_type" in reason else "it looks into a value that is null, or is no object or array"
        nulls = _null_fields(source, data)
        return f"{cause} ({' and '.join(nulls)}: {_NULL_HINT})" if nulls else cause
    return reason


def _null_fields(source: str, data: Any) -> list[str]:
    nulls = []
    for path in _BODY_PATH.findall(source):
        value = data
        for part in _PATH_PART.finditer(path):
            try:
                value = value[part[1] or (int(part[2]) if part[2] else part[3])]
            except LookupError, TypeError:
                break
            if value is None:
                nulls.append(f"data{path[: part.end()].replace('?', '')} is null")
    return list(dict.fromkeys(nulls))
