"""What the configuration and requests share: strict models, and their errors as one line."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, WithJsonSchema

from branchworker.events.durations import seconds
from branchworker.events.errors import InvalidInput
from branchworker.events.text import listed, printable

Seconds = Annotated[
    float,
    BeforeValidator(seconds),
    WithJsonSchema(
        {"type": ["number", "string"], "description": "Seconds, or text such as 500ms, 5s or 2m."}
    ),
]

_EXPECTED = {
    "missing": "is missing; add it",
    "string_type": "must be text, in quotes",
    "bool_type": "must be true or false, without quotes",
    "int_type": "must be a whole number, without quotes",
    "list_type": "must be a list, in square brackets",
    "dict_type": "must be a table of keys and values",
    "model_type": "must be a table of keys and values",
    "byte_size": "must be a number of bytes, or text such as 8MiB",
    "byte_size_unit": "must be a number of bytes, or text such as 8MiB",
}


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True
    )


M = TypeVar("M", bound=Model)


def validated(model: type[M], data: object) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise explained(error, model) from None


def explained(
    error: ValidationError, model: type[Model], *, field: str | None = None, first: int = 0
) -> InvalidInput:
    """Names the key but not pydantic's copy of the value, which may be a secret.

    With `field`, the error is about that field's entries from number `first` on.
    """
    # A misspelt key is also a missing one, and the misspelling is the cause.
    cause = min(
        error.errors(include_url=False, include_input=False),
        key=lambda it: (it["type"] != "extra_forbidden", it["type"] == "missing"),
    )
    if field is not None:
        cause["loc"] = field, *(it + first if isinstance(it, int) else it for it in cause["loc"])
    key = ".".join(str(part)[:200] for part in cause["loc"])
    problem = _problem(model, cause)
    return InvalidInput(printable(f"{key}: {problem}" if key else problem))


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put a file's name or a key before the message of any bad input."""
    try:
        yield
    except InvalidInput as error:
        error.args = (f"{place}: {error}",)
        raise error from None


def _problem(model: type[Model], error: Mapping[str, Any]) -> str:
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] != "extra_forbidden":
        return _EXPECTED.get(error["type"]) or str(error["msg"]).replace("Input should", "must")
    *parents, key = error["loc"]
    known = _keys_at(model, parents)
    if key in ("token", "password") and "token_env" in known:
        return "a secret cannot be written here; say where it is with token_env or token_file"
    if close := get_close_matches(str(key)[:200].lower(), known, n=1):
        return f"unknown key; did you mean {close[0]}?"
    return f"unknown key; use {listed(known, most=20)}" if known else "unknown key; remove it"


def _keys_at(model: type[Model], location: list[str | int]) -> list[str]:
    """Nested models sit in a list or a table, so a location alternates fields and indexes."""
    for name in location[::2]:
        model = get_args(model.model_fields[str(name)].annotation)[-1]
        if get_origin(model) is Annotated:  # a model that is read, and turned into something else
            model = get_args(model)[-1].from_type
    return list(model.model_fields)
