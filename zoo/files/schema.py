"""The base class and field types for declaring a JSON input as a pydantic model.

`Schema.read` is the one place where pydantic's errors become a `UserError`. A validator raises a
`UserError` of its own wording. If the message starts with `HERE`, that marker is replaced by the
value's place in the input, such as `vehicles[2]: speed`.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, KeysView, Mapping
from typing import Annotated, Any, ClassVar, Self, TypeVar

import pydantic
from pydantic import BeforeValidator, Discriminator, Tag, ValidationError, ValidationInfo

from zoo.errors import UserError, require
from zoo.files import plain

HERE = "<here>"
_OBJECT, _OTHER = "<object>", "<other>"
_A = TypeVar("_A")
_B = TypeVar("_B")


class Schema(pydantic.BaseModel):
    """A JSON object. Keys are matched by `plain.fields`, and a null counts as a missing key."""

    model_config = pydantic.ConfigDict(arbitrary_types_allowed=True, defer_build=True)

    example: ClassVar[str]
    """A valid object, which error messages show."""
    warn_of: ClassVar[str | None] = None
    """If set, as in "a task", an unknown key draws a warning instead of an error."""
    named_by: ClassVar[tuple[str, str] | None] = None
    """A noun and the key of the id. ("task", "id") makes messages say "task 'a'"."""
    refused: ClassVar[Mapping[str, str]] = {}
    """The error message for each key that users may expect here, but that is not supported."""

    @classmethod
    def read(cls, content: Any, name: str, **context: Any) -> Self:
        """Validates parsed JSON, or raises a `UserError` that describes its first fault.

        Args:
            content: Parsed JSON, or the equivalent Python and NumPy objects.
            name: What messages call the whole input, such as "the graph".
            **context: Values for the validators.
        """
        try:
            return cls.model_validate(content, context=context)
        except ValidationError as error:
            raise _explain(error, name) from None

    @classmethod
    @functools.cache
    def _key_names(cls) -> list[list[Any]]:
        """Returns the names that each field may be written under, the preferred one first."""
        aliases = {key: field.validation_alias for key, field in cls.model_fields.items()}
        return [getattr(alias, "choices", [key]) for key, alias in aliases.items()]

    @classmethod
    @functools.cache
    def known_keys(cls) -> KeysView[str]:
        return dict.fromkeys(itertools.chain(*cls._key_names())).keys()

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _match_keys(cls, content: Any, build: Callable[[Any], Self], info: ValidationInfo) -> Self:
        keys, is_object = cls.known_keys(), isinstance(content, Mapping)
        if not (is_object and content.keys() <= keys):
            content = cls.without_unread(content, info.context) if is_object else content
            content = plain.fields(
                content, HERE, (), [*keys], example=cls.example, warn_of=cls.warn_of
            )
        given = {key: value for key, value in content.items() if value is not None}
        for key, *aliases in cls._key_names():
            for alias in aliases:
                require(
                    not {key, alias} <= given.keys() or repr(given[key]) == repr(given[alias]),
                    f"{HERE} has '{key}' and '{alias}', which mean the same but differ. Keep one.",
                )
        try:
            return build(given)
        except ValidationError as error:
            name = cls._own_name(given)
            for fault in error.errors():
                if fault["type"] == "missing":
                    fix = f"Write it as in {cls.example}."
                    raise UserError(f"{name or HERE} has no '{fault['loc'][0]}'. {fix}") from None
            if name:
                raise _explain(error, name, prefix=f"{name}: ") from None
            raise

    @classmethod
    def without_unread(cls, content: Mapping[Any, Any], context: Any) -> Mapping[Any, Any]:
        """Drops the keys that are not read, or raises. A `refused` key passes only as null."""
        messages = {plain.bare_key(key): message for key, message in cls.refused.items()}
        for key, value in content.items():
            if value is not None and (message := messages.get(plain.bare_key(key))):
                raise UserError(message)
        return {key: x for key, x in content.items() if plain.bare_key(key) not in messages}

    @classmethod
    def _own_name(cls, given: Mapping[str, Any]) -> str | None:
        """Returns a name such as "task 'a'" if the object has a valid id."""
        if cls.named_by:
            noun, key = cls.named_by
            with contextlib.suppress(UserError):
                return f"{noun} '{_identifier(given.get(key))}'"
        return None


def _explain(error: ValidationError, name: str, prefix: str = "") -> UserError:
    """Describes the first fault that pydantic found in the object called `name`."""
    fault = error.errors()[0]
    steps = [step for step in fault["loc"] if step not in (_OBJECT, _OTHER)]
    place = f"{prefix}{steps[0]}" if steps else name
    for previous, step in itertools.pairwise(steps):
        if isinstance(step, int):
            place += f"[{step}]"
        else:
            place += f": {step}" if isinstance(previous, int) else f" of '{step}'"
    cause = fault.get("ctx", {}).get("error")
    if not isinstance(cause, UserError):
        return plain.mismatch(fault["input"], place, "a plain JSON value")
    message = str(cause)
    return UserError(place + message.removeprefix(HERE) if message.startswith(HERE) else message)


def number(least: float, most: float, kind: str = "a number") -> BeforeValidator:
    """Accepts a number within the limits, of any numeric type or in quotes."""
    return BeforeValidator(lambda value: plain.number(value, HERE, least, most, kind))


def whole(least: int, most: int) -> BeforeValidator:
    """Accepts a whole number within the limits, of any numeric type or in quotes."""
    return BeforeValidator(lambda value: plain.whole(value, HERE, least, most))


def listed(example: str, check_length: Callable[[int], None] | None = None) -> BeforeValidator:
    """Accepts a list, tuple, range or array. Its length is checked before any of its items."""

    def validate(content: Any) -> list[Any]:
        if not plain.is_list(content):
            raise plain.mismatch(content, HERE, f"a list such as {example}")
        if check_length:
            check_length(len(content))
        return list(content)

    return BeforeValidator(validate)


def pair(wanted: str) -> BeforeValidator:
    """Accepts a list of two items. `wanted` completes the sentence "It must be ..."."""

    def validate(content: Any) -> tuple[Any, ...]:
        if not plain.is_list(content) or len(content) != 2:
            raise plain.mismatch(content, HERE, wanted)
        return tuple(content)

    return BeforeValidator(validate)


def _identifier(value: Any) -> str | int:
    if isinstance(value, str):
        return str(value)
    if (read := plain.to_float(value)) is None or not read.is_integer():
        raise plain.mismatch(value, HERE, "text or a whole number")
    return int(value)


def _shape(value: Any) -> str:
    return _OBJECT if isinstance(value, Mapping) else _OTHER


Id = Annotated[str | int, pydantic.PlainValidator(_identifier)]
"""A name that the user chose: text or a whole number."""
Items = Annotated[list[_A], pydantic.Field(fail_fast=True)]
"""A list whose validation stops at the first faulty item. Annotate it with `listed`."""
ObjectOr = Annotated[
    Annotated[_A, Tag(_OBJECT)] | Annotated[_B, Tag(_OTHER)], Discriminator(_shape)
]
"""`ObjectOr[A, B]` reads a JSON object as `A`, and any other value as `B`."""
