"""Reads and rewrites the text of an expression, since the interpreter does not show its syntax tree."""

import re
from dataclasses import dataclass, field

_STRING = "|".join(
    rf"[bB]?[rR]{quote}.*?{quote}|[bB]?{quote}(?:\\.|[^\\])*?{quote}" for quote in ('"""', "'''", '"', "'")
)
NOT_CODE = re.compile(rf"//[^\n]*|{_STRING}|`[^`]*`", re.DOTALL)
_TOKEN = re.compile(rf"{NOT_CODE.pattern}|\.\?|\w+|\S", re.DOTALL)
_ORDERED_MACROS = (["map", "("], ["filter", "("])  # the others give the same answer in any order


def code_of(source: str) -> str:
    """The source without its strings and comments."""
    return NOT_CODE.sub(" ", source)


@dataclass
class _Group:
    """What has been read inside one pair of brackets. Positions count tokens."""

    is_map: bool = False
    tokens: list[str] = field(default_factory=list)
    operand: int = 0  # where the operand that is being read starts
    is_list: bool = False  # that operand ends in a macro that gives a list
    entry: int = 0  # where a map's current entry starts
    conditions: int = 0  # how many ? still wait for their :
    keys: list[str] = field(default_factory=list)


def with_ordered_maps(source: str) -> str:
    """Valid CEL, changed so that each map literal reports its order, and macros visit a map's keys in order."""
    spans = [found for found in _TOKEN.finditer(source) if not found[0].startswith("//")]
    tokens = [found[0] for found in spans]
    groups = [_Group()]
    for index, token in enumerate(tokens):
        group, before = groups[-1], tokens[index - 1] if index else ""
        follows_operand = before != "in" and re.search(r"""[\w)\]}'"`]$""", before) is not None
        if token == "in" or not (follows_operand or before in (".", ".?")):
            group.operand, group.is_list = len(group.tokens), False
        # Tokens such as == and 1.5 are read in pieces, so the spaces between tokens stay as they were.
        spaced = " " + token if index and spans[index - 1].end() < spans[index].start() else token
        if token in ("(", "[", "{"):
            groups.append(_Group(is_map=token == "{" and not follows_operand, tokens=[spaced], entry=1))
            group.is_list &= token == "("
            continue
        if token == "." and tokens[index + 1 : index + 3] in _ORDERED_MACROS:
            if not group.is_list:
                group.tokens[group.operand :] = [_in_order("".join(group.tokens[group.operand :]))]
            group.is_list = True
        elif token in (".", ".?"):
            group.is_list = False
        elif group.is_map:
            _note_entry(group, token)
        group.tokens.append(spaced)
        if token in (")", "]", "}"):
            text = "".join(groups.pop().tokens)
            is_lookup = tokens[index + 1 : index + 2] == ["["]
            groups[-1].tokens.append(_reporting(text, group.keys) if group.keys and not is_lookup else text)
    return "".join(groups[0].tokens)


def _note_entry(group: _Group, token: str) -> None:
    if token == ",":
        group.entry = len(group.tokens) + 1
    elif token == "?" and len(group.tokens) > group.entry:
        group.conditions += 1
    elif token == ":" and group.conditions:
        group.conditions -= 1
    elif token == ":":
        group.keys.append("".join(group.tokens[group.entry :]).strip())


def _in_order(operand: str) -> str:
    return f" cel.bind(_range, dyn({operand}), type(_range) == type({{}}) ? _keysInOrder(_range) : _range)"


def _reporting(literal: str, keys: list[str]) -> str:
    # The interpreter crashes the process when it hands Python a map that holds an optional, so that is ruled out first.
    kinds = ", ".join(f"type(_map[{key}])" for key in keys if not key.startswith("?"))
    checked = f"type(optional.none()) in [{kinds}] ? dyn(null) : _map"
    order = ", ".join(key.removeprefix("?") for key in keys)
    return f" cel.bind(_map, {literal}, _written({checked}, [{order}]) ? _map : _map)"
