"""Rewrites an expression so that it spends a budget as it runs. The interpreter limits only its iterations.

A value is weighed wherever it can be multiplied: as it leaves a loop's body, is bound to a name, is added to another,
or comes from a function that copies. So nothing is weighed that is more than a few times what was weighed before it.

The interpreter also keeps a copy of a `map` or `filter`'s list for each element that it adds, which is 1.6 GB for
10,000 numbers. So a long list is taken a slice at a time.

The parser allows 32 levels, and each bracket, call and else-branch takes one. So what is written here spares them.
"""

import re
from collections import deque

from jorel.core.expressions.source import NOT_CODE

_NUMBER = r"0[xX]\w+|\d*\.?\d+(?:[eE][-+]?\d+)?[uU]?"
_TOKEN = re.compile(rf"{NOT_CODE.pattern}|{_NUMBER}|\w+|\.\?|[=!<>]=|&&|\|\||\S", re.DOTALL)
_LITERAL = re.compile(rf"{NOT_CODE.pattern}|{_NUMBER}", re.DOTALL)
_OPERATOR = re.compile(r"in|[-+*/%?:!<>=&|]+")
_PATH = re.compile(r"([A-Za-z]\w*)(?:\.\w+)*")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}

_LOOPS = {"map", "filter", "sortBy", "all", "exists", "exists_one", "optMap", "optFlatMap"}
_KEEPING_LOOPS = {"map", "sortBy", "optMap"}  # they keep what their body gives
_MULTIPLYING = {"replace", "split", "join"}
_COPYING = {"lowerAscii", "upperAscii", "substring", "trim", "format", "quote", "encode", "decode", "bytes", "string"}
_COPYING |= {"range", "slice", "flatten", "sort", "distinct", "reverse"}
SPENDS = re.compile(r"\b(_spend|_spendOnCall|_written|toJson|fromJson)\(")

_SLICE = 200
_SHORT_TEXT = 256  # not worth a call to Python, even in every iteration
_FEW_ELEMENTS = 3


def metered(source: str) -> str:
    """Takes valid CEL whose `map` and `filter` go through lists, as `with_ordered_maps` leaves it."""
    return _items(deque(token for token in _TOKEN.findall(source) if not token.startswith("//")))[0]


def _items(tokens: deque[str]) -> list[str]:
    """Reads what commas separate, and the bracket that closes it."""
    items: list[list[str]] = [[]]
    while tokens and (token := tokens.popleft()) not in _CLOSERS.values():
        if token == ",":
            items.append([])
        else:
            items[-1].append(token if _OPERATOR.fullmatch(token) else _operand(token, tokens))
    return [_with_sums_weighed(parts) for parts in items if parts]


def _operand(text: str, tokens: deque[str]) -> str:
    """Reads on from its first token, through its fields, indexes and calls."""
    if text in _CLOSERS:
        items = _items(tokens)
        if text == "[" and len(items) > _FEW_ELEMENTS:
            items = [_weighed(item) if _PATH.fullmatch(item) else item for item in items]
        text += ", ".join(items) + _CLOSERS[text]
    elif text == ".":
        text += tokens.popleft()
    receiver, name = "", text
    while tokens and tokens[0] in (".", ".?", *_CLOSERS):
        token = tokens.popleft()
        if token == "(":
            text = _call(receiver, name, _items(tokens))
        elif token in _CLOSERS:
            text += token + ", ".join(_items(tokens)) + _CLOSERS[token]
        else:
            receiver, name = text, tokens.popleft()
            text += token + name
    return text


def _with_sums_weighed(parts: list[str]) -> str:
    """Each + copies all that came before it."""
    weighed = list(parts)
    for index, part in enumerate(parts):
        before, after = parts[index - 1 : index], parts[index + 1 :]
        if "+" in before + after[:1] and not _OPERATOR.fullmatch(part) and not _is_literal(part):
            weighed[index] = _weighed(part, before.count("+") + after.count("+"))
    return " ".join(weighed)


def _is_literal(text: str) -> bool:
    return (found := _LITERAL.match(text)) is not None and found.end() == len(text)


def _call(receiver: str, name: str, arguments: list[str]) -> str:
    if receiver and name in _LOOPS:
        return _loop(receiver, name, arguments)
    if receiver and name in _MULTIPLYING:
        operands = ", ".join([receiver, *arguments])
        call = f"_call[0].{name}({', '.join(f'_call[{at + 1}]' for at in range(len(arguments)))})"
        return f"cel.bind(_call, [{operands}], _spendOnCall('{name}', _call) ? {call} : dyn(null))"
    if (receiver, name) == ("cel", "bind") and not (arguments[0].startswith("_") or _PATH.fullmatch(arguments[1])):
        arguments[1] = _weighed(arguments[1])
    call = f"{receiver}{'.' if receiver else ''}{name}({', '.join(arguments)})"
    return _weighed(call) if name in _COPYING else call


def _loop(receiver: str, name: str, arguments: list[str]) -> str:
    variable, *bodies = arguments
    path = _PATH.fullmatch(bodies[-1])
    is_own_part = path and path[1] == variable
    is_weighed = bodies[-1].startswith("cel.bind(_map, ") and bodies[-1].endswith("? _map : _map)")
    if name in _KEEPING_LOOPS and not is_own_part and not is_weighed:
        bodies[-1] = _weighed(bodies[-1])
    # An error does not end a loop, so the iterations that are left must cost nothing.
    bodies = [f"_hasRoom() ? {_as_operand(each)} : dyn(false)" if SPENDS.search(each) else each for each in bodies]
    macro = f"{name}({', '.join([variable, *bodies])})"
    if name == "sortBy":
        places = f"_placesInOrder({_in_slices('_list', 'map', variable, bodies)})"
        long = f"cel.bind(_places, {places}, {_in_slices('_places', 'map', '_place', ['_list[_place]'])})"
        is_long = f"type(_list) == type([]) && size(_list) > {_SLICE}"
        return f"cel.bind(_list, dyn({receiver}), {is_long} ? {long} : dyn(_list.{macro}))"
    if name in ("map", "filter"):
        sliced, fails = _in_slices("_list", name, variable, bodies), "_list.map(_at, _at)"
        return f"cel.bind(_list, {receiver}, type(_list) == type([]) ? {sliced} : {fails})"
    return f"{receiver}.{macro}"


def _in_slices(whole: str, name: str, variable: str, bodies: list[str]) -> str:
    """The outer loop takes each slice's first element itself, so the count of iterations stays what it was."""
    *conditions, kept = [*bodies, variable] if name == "filter" else bodies
    one = f"{_as_operand(conditions[0])} ? [{kept}] : []" if conditions else f"[{kept}]"
    first = f"cel.bind({variable}, {whole}[_at * {_SLICE}], {one})"
    others = f"{whole}.slice(_at * {_SLICE} + 1, math.least(_at * {_SLICE} + {_SLICE}, size({whole})))"
    part = f"{first} + {others}.{name}({', '.join([variable, *bodies])})"
    return f"lists.range((size({whole}) + {_SLICE - 1}) / {_SLICE}).map(_at, {part}).flatten()"


def _as_operand(text: str) -> str:
    """In brackets if it is a conditional."""
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token in _CLOSERS) - (token in _CLOSERS.values())
        if token == "?" and not depth:
            return f"({text})"
    return text


def _weighed(value: str, times: int = 1) -> str:
    is_container = "type(dyn(_made)) in [dyn(type([])), dyn(type({})), dyn(type(b''))]"
    is_large = f"(type(dyn(_made)) == type('') ? size(dyn(_made)) > {_SHORT_TEXT} : {is_container})"
    return f"cel.bind(_made, {value}, {is_large} && _spend([_made], {times}) ? _made : _made)"
