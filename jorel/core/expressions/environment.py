"""The variables and functions that an expression can use. The interpreter is large, so import this only on demand."""

from collections.abc import Callable
from contextvars import ContextVar
from ctypes import pythonapi
from functools import cache
from hashlib import sha256
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_encoders, ext_lists, ext_math, ext_optional, ext_strings

from jorel.core.expressions.body import checked_json
from jorel.core.expressions.budget import Budget, weight, weight_of_call
from jorel.core.expressions.editor import as_json
from jorel.core.expressions.reasons import OPTIONAL
from jorel.core.expressions.values import Originals, for_interpreter
from jorel.core.json_text import BOM, as_value

Type = cel.Type
originals: ContextVar[Originals] = ContextVar("originals")  # those of the evaluation that is calling a function
budget: ContextVar[Budget] = ContextVar("budget")

# When a list holds an optional, the interpreter leaves a hole in it and an exception pending. Reading the hole crashes
# the process. A ctypes call raises any pending exception, so call this before looking into a list or a map.
raise_if_incomplete = pythonapi.PyErr_Occurred

_SCALARS = ["NULL", "BOOL", "INT", "UINT", "DOUBLE", "STRING", "BYTES", "TIMESTAMP", "DURATION"]


def _sha256(value: str | bytes) -> str:
    return sha256(value.encode() if isinstance(value, str) else value).hexdigest()


def _to_json(value: Any) -> str:
    raise_if_incomplete()
    budget.get().spend(weight(value))
    return bytes(as_json(originals.get().restored(value))).decode()


def _from_json(text: str) -> Any:
    data = text.encode()
    value = checked_json(data, as_value)
    budget.get().spend(weight(value))
    originals.get().add_json(data.removeprefix(BOM))
    return for_interpreter(value)


def _keys_in_order(value: dict[Any, Any]) -> Any:
    raise_if_incomplete()
    return for_interpreter(originals.get().keys_in_order(value))


def _written(value: dict[Any, Any] | None, keys: list[Any]) -> bool:
    raise_if_incomplete()
    if value is None:
        raise ValueError(OPTIONAL)
    budget.get().spend(weight(value))
    originals.get().add_literal(value, keys)
    return True


def _spend(values: list[Any], times: int) -> bool:
    try:
        raise_if_incomplete()
    except Exception:  # a list of optionals cannot be read, and its values are weighed when they are taken out
        return True
    return budget.get().spend(times * weight(values[0]))


def _spend_on_call(name: str, operands: list[Any]) -> bool:
    raise_if_incomplete()
    return budget.get().spend(weight_of_call(name, operands))


def _has_room() -> bool:
    return budget.get().left >= 0


def _places_in_order(keys: list[Any]) -> list[int]:
    raise_if_incomplete()
    if len(set(map(type, keys))) > 1 or isinstance(keys[0], list | dict | None):
        raise ValueError("sortBy needs keys that are all of one type, which can be compared")
    return sorted(range(len(keys)), key=keys.__getitem__)


def _function(name: str, gives: Any, takes: list[str], work: Callable[..., Any], *then: Any) -> Any:
    """It has an overload for each type of its first argument, since one that takes DYN never matches."""
    overloads = [cel.Overload(f"{name}_{kind}", gives, [getattr(Type, kind), *then], impl=work) for kind in takes]
    return cel.FunctionDecl(name, overloads)


def _with_variables(variables: dict[str, Any]) -> Any:
    return cel.NewEnv(
        variables=variables,
        extensions=[
            ext_bindings.ExtBindings(),
            ext_encoders.ExtEncoders(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[
            _function("sha256", Type.STRING, ["STRING", "BYTES"], _sha256),
            _function("toJson", Type.STRING, [*_SCALARS, "LIST", "MAP"], _to_json),
            _function("fromJson", Type.DYN, ["STRING"], _from_json),
            # `with_ordered_maps` writes the calls to these two.
            _function("_keysInOrder", Type.DYN, ["MAP"], _keys_in_order),
            _function("_written", Type.BOOL, ["MAP", "NULL"], _written, Type.LIST),
            # `metered` writes the calls to the rest.
            _function("_spend", Type.BOOL, ["LIST"], _spend, Type.INT),
            _function("_spendOnCall", Type.BOOL, ["STRING"], _spend_on_call, Type.LIST),
            _function("_placesInOrder", Type.DYN, ["LIST"], _places_in_order),
            cel.FunctionDecl("_hasRoom", [cel.Overload("_hasRoom", Type.BOOL, [], impl=_has_room)]),
        ],
    )


ENVIRONMENT = _with_variables(
    {
        "attributes": Type.Map(Type.STRING, Type.STRING),
        "data": Type.DYN,
        "is_json": Type.BOOL,
        "text": Type.STRING,
        "publish_time": Type.TIMESTAMP,
        "ordering_key": Type.STRING,
    }
)


@cache
def over_members() -> Any:
    return _with_variables({"members": Type.List(Type.Map(Type.STRING, Type.DYN))})
