"""The kinds of value that a config holds. Each arrives as text, and is converted here."""

import re
import unicodedata
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PlainValidator,
    PrivateAttr,
    WithJsonSchema,
    model_validator,
)

from jorel.core.limits import MAX_VALUE_BYTES
from jorel.core.rate import Rate
from jorel.core.times import parse_setting

T = TypeVar("T")


def nearest(word: str, names: list[str]) -> str:
    near = get_close_matches(word.lower(), names, 1, 0.5)
    return f"did you mean {near[0]!r}?" if near else f"it can be {', '.join(names)}"


@dataclass
class UnknownKey:
    """Stands in for the value of an unknown key, so that its error can name the valid ones."""

    valid: list[str]


def _as_typed(field: str) -> str:
    return field.rstrip("_").replace("_", "-")


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        alias_generator=_as_typed,
        use_attribute_docstrings=True,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    _source: Any = PrivateAttr()

    @property
    def source(self) -> Any:
        """The section as it was typed."""
        return self._source

    @model_validator(mode="wrap")
    @classmethod
    def _keep_source(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        section = validate(cls._with_unknown_keys_marked(given))
        section._source = given
        return section

    @classmethod
    def valid_keys(cls) -> list[str]:
        return [_as_typed(field) for field in cls.model_fields]

    @classmethod
    def _with_unknown_keys_marked(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        valid = cls.valid_keys()
        return {
            key: value if key in valid else UnknownKey(valid)
            for key, value in given.items()
            if value is not None or key not in valid or key not in _MAY_BE_EMPTY
        }


class OneOf(Section):
    """A mapping with one key, which says what kind of thing it is."""

    @property
    def chosen(self) -> str:
        return str(next(iter(self.source)))

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        names = sorted(map(_as_typed, self.model_fields_set))
        if len(names) != 1:
            raise ValueError(f"must have exactly one key, not {' and '.join(names) or 'none'}: is a dash missing?")
        if getattr(self, next(iter(self.model_fields_set))) is None:
            raise ValueError(f"{names[0]} has no value")
        return self


def shorthand(key: str, *forms: type) -> Any:
    """Lets a section's main value stand for the whole section."""

    def spelled_out(_: type, given: Any) -> Any:
        return {key: given} if isinstance(given, forms) else given

    return model_validator(mode="before")(classmethod(spelled_out))  # type: ignore[arg-type]


def short_in_schema(key: str) -> ConfigDict:
    """Tells editors of a section's `shorthand`."""

    def widen(schema: dict[str, Any]) -> None:
        forms = [dict(schema), schema["properties"][key]]
        schema.clear()
        schema["anyOf"] = forms

    return ConfigDict(json_schema_extra=widen)


# Commenting out every entry of a list leaves its key behind. Any other key without a value is an unfinished line.
_MAY_BE_EMPTY = ("routing", "tests", "schedules", "expect", "attributes", "pipelines", "sinks", "tokens")


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("has no value" if value is None else "must be a single value, not a list or a mapping")
    return str.__str__(value)


def duration_of(value: Any) -> int:
    return parse_setting(text(value))


def _positive(duration: int) -> int:
    if not duration:
        raise ValueError("must be longer than zero")
    return duration


def _rate(value: Any) -> Rate:
    if not (
        parts := re.fullmatch(r"([1-9]\d{0,8}) */ *(\d{0,6}) ?(s|m|h|d)(?:ec|econd|in|inute|our|ay)?", text(value))
    ):
        raise ValueError(f"{value!r} is not a rate: write a whole number for each unit of time, such as 100/s or 5/10m")
    return Rate(int(parts[1]), _positive(duration_of((parts[2] or "1") + parts[3])))


def _name(value: Any) -> str:
    name = text(value)
    if not name or len(name.encode(errors="replace")) > MAX_VALUE_BYTES:
        raise ValueError(f"must be 1 to {MAX_VALUE_BYTES:,} bytes long")
    # Each of these would look right in an editor and never match a message.
    if name != name.strip() or any(unicodedata.category(character)[0] == "C" for character in name):
        raise ValueError(f"{name!a} holds an invisible character: retype it")
    if name[0] in "\u2018\u201c\u201e" and name[-1] in "\u2019\u201d\u201c":
        raise ValueError(f"{name} is in curly quotes: use straight ones")
    return name


def _resource(kind: str) -> Any:
    pattern = re.compile(rf"(projects/[^/\s]{{1,100}}/{kind}s/)?(?!goog)[A-Za-z][\w.~+%-]{{2,254}}", re.ASCII)

    def check(value: Any) -> str:
        if not pattern.fullmatch(name := text(value)):
            raise ValueError(
                f"{name!r} is not a Pub/Sub {kind}: write projects/P/{kind}s/NAME or NAME, which is 3 to 255 "
                "ASCII letters, digits or -_.~+%, starts with a letter and does not start with goog"
            )
        return name

    return BeforeValidator(check)


def _project(value: Any) -> str:
    if not re.fullmatch(r"[\w.:-]{1,100}", name := text(value), re.ASCII):
        raise ValueError(f"{name!r} is not a Google Cloud project id")
    return name


def pipeline_name(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,62}", name := text(value), re.ASCII):
        raise ValueError(f"{name[:80]!r} is not a usable name: write up to 63 ASCII letters, digits, - or _")
    return name


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _distinct[T](values: list[T]) -> list[T]:
    if len(set(values)) < len(values):
        raise ValueError(f"lists {next(value for value in values if values.count(value) > 1)!r} twice")
    return values


# An editor reads `007` as a number and `no` as a boolean, so the JSON Schema allows those where Jor-El reads text.
SCALAR: dict[str, Any] = {"type": ["string", "number", "boolean"]}
_ONE_OR_MORE = WithJsonSchema({"anyOf": [SCALAR, {"type": "array", "items": SCALAR, "minItems": 1}]})

Text = Annotated[str, BeforeValidator(text), WithJsonSchema(SCALAR)]
Name = Annotated[str, BeforeValidator(_name), WithJsonSchema(SCALAR)]
Duration = Annotated[
    int, BeforeValidator(duration_of), WithJsonSchema({"type": ["string", "number"], "examples": ["90s"]})
]
Period = Annotated[Duration, AfterValidator(_positive)]
Size = Annotated[ByteSize, Field(gt=0), WithJsonSchema({"type": ["string", "integer"], "examples": ["1MB"]})]
RateLimit = Annotated[Rate, PlainValidator(_rate), WithJsonSchema({"type": "string", "examples": ["100/s"]})]
PipelineName = Annotated[str, BeforeValidator(pipeline_name)]
Project = Annotated[str, BeforeValidator(_project), WithJsonSchema({"type": ["string", "number"]})]
Topic = Annotated[str, _resource("topic")]
Subscription = Annotated[str, _resource("subscription")]
OneOrMore = Annotated[list[T], Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct), _ONE_OR_MORE]


def resource_path(project: str, kind: str, name: str) -> str:
    return name if "/" in name else f"projects/{project}/{kind}s/{name}"
