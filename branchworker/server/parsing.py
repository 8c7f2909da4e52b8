"""From a JSON body to its model, in short steps, stopping at the first thing that is wrong."""

from functools import cache
from itertools import islice
from typing import Any

from pydantic import TypeAdapter, ValidationError

from branchworker.events.errors import TooLarge
from branchworker.server.json_reader import JsonReader, repeated
from branchworker.server.validation import M, Model, blaming, explained, validated

MOST_ENTRIES = 250_000
"""In one list or table. That many edits fill a branch's backlog, however small they are."""

_MOST_KEYS = 100  # more than any entry can have


def parsed(body: bytes, model: type[M]) -> M:
    """Whatever the Content-Type says, since `curl -d` calls everything a form.

    The model's own validators see its lists and tables empty.
    """
    with blaming("body"):
        reader = JsonReader(body or b"{}")
        if reader.peek() != "{":
            return validated(model, reader.scalar())
        values: dict[str, Any] = {}
        filled: dict[str, Any] = {}
        for key in reader.members():
            if key in values:
                raise repeated(key)
            values[key] = value = reader.scalar()
            if key not in model.model_fields:
                return validated(model, {key[:200]: None})
            if isinstance(value, list | dict):
                field = _Field(model, key)
                field.checked(value)
                filled[key] = (_list if isinstance(value, list) else _table)(reader, field)
        reader.finish()
        return validated(model, values).model_copy(update=filled)


class _Field:
    def __init__(self, model: type[Model], name: str) -> None:
        self._model = model
        self._name = name
        self._validate = _adapter(model, name).validator.validate_python

    def checked(self, entries: Any, first: int = 0) -> Any:
        if first + len(entries) > MOST_ENTRIES:
            raise TooLarge(
                f"{self._name}: has more than {MOST_ENTRIES:,} entries; send several requests"
            )
        try:
            return self._validate(entries, strict=True)
        except ValidationError as error:
            raise explained(error, self._model, field=self._name, first=first) from None


@cache
def _adapter(model: type[Model], name: str) -> TypeAdapter[Any]:
    return TypeAdapter(model.model_fields[name].rebuild_annotation())


def _list(reader: JsonReader, field: _Field) -> list[Any]:
    done: list[Any] = []
    for _ in reader.items():
        entry: object = reader.short_object()
        if entry is None:
            entry = _flat_object(reader) if reader.peek() == "{" else reader.scalar()
        done += field.checked([entry], len(done))
    return done


def _flat_object(reader: JsonReader) -> dict[str, Any]:
    """Cut short where it can only be wrong."""
    entry: dict[str, Any] = {}
    for key in islice(reader.members(), _MOST_KEYS):
        if key in entry:
            raise repeated(key)
        entry[key[:200]] = value = reader.scalar()
        if isinstance(value, list | dict):
            break
    return entry


def _table(reader: JsonReader, field: _Field) -> dict[str, Any]:
    done: dict[str, Any] = {}
    for key in reader.members():
        if key in done:
            raise repeated(key)
        done |= field.checked({key: reader.scalar()}, len(done))
    return done
