"""The queries and JSON bodies that the API takes, and the replies that are its own."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidateAs,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from branchworker.events.edits import Delete, Write
from branchworker.events.errors import InvalidInput
from branchworker.events.outcomes import Conflict, OnConflict, RefusedWrite, Status
from branchworker.events.text import printable
from branchworker.reports.shapes import State
from branchworker.server.validation import Model, Seconds

_BASE64_PIECE = 64 << 10


def _decoded(text: object) -> bytes:
    """Line breaks are allowed, because the `base64` program writes them."""
    try:
        if isinstance(text, str):
            return b"".join(_decoded_pieces(text))
    except ValueError:
        pass
    raise ValueError("must be text in standard base64, with its padding")


def _decoded_pieces(text: str) -> Iterator[bytes]:
    """Other threads get the GIL between them."""
    rest = ""
    for start in range(0, len(text), _BASE64_PIECE):
        rest += "".join(text[start : start + _BASE64_PIECE].split())
        if (whole := len(rest) - len(rest) % 4 - 4) > 0:  # the last four may be padded
            if rest[whole - 1] == "=":
                raise ValueError
            yield base64.b64decode(rest[:whole], validate=True)
            rest = rest[whole:]
    yield base64.b64decode(rest, validate=True)


def _unquoted(tag: str) -> str:
    return tag.removeprefix("W/").strip('"').lower()


_Base64 = Annotated[
    bytes, PlainValidator(_decoded), WithJsonSchema({"type": "string", "format": "byte"})
]
_Author = Annotated[str, Field(examples=["Ada <ada@example.com>"])]


class Query(Model):
    model_config = ConfigDict(strict=False)  # every value arrives as text


class WaitQuery(Query):
    wait: bool = False
    """Answer once the remote has confirmed the outcome."""
    timeout: Seconds = 300
    """How long to wait before answering `pending`: with 202 to a write, and 200 to a lookup."""


class DeleteQuery(WaitQuery):
    author: _Author | None = None
    base: Annotated[str, AfterValidator(_unquoted)] | None = None
    """The ETag that the edit was made from. `on_conflict` decides if it is outdated."""
    cursor: str | None = None
    """The producer's position, stored with the edit."""

    @field_validator("author")
    @classmethod
    def _with_its_plus(cls, author: str | None) -> str | None:
        """A query's `+` arrives as a space, which in `<ada+git@example.com>` cannot be meant."""
        if author is None:
            return None
        name, bracket, address = author.partition("<")
        mailbox, at, domain = address.lstrip().partition("@")
        return name + bracket + mailbox.replace(" ", "+") + at + domain if at else author


class WriteQuery(DeleteQuery):
    executable: bool | None = None
    """Without it, an existing file keeps its mode."""


class FlushQuery(Query):
    timeout: Seconds | None = None
    """Wait this long, through retries. Without it, the first failure ends the wait."""


class RefusedQuery(Query):
    after: int = 0
    """Only writes with a greater id."""
    limit: int = Field(10_000, ge=1, le=10_000)
    """If there are more, the `Link` header names the next page."""


class RetryQuery(WaitQuery):
    on_conflict: OnConflict | None = None
    """In place of the target's policy, and of the write's preconditions."""


class PendingQuery(Query):
    force: bool = False
    """Go ahead although a push may have landed and the remote cannot be asked."""


class TargetsQuery(Query):
    target: list[str] = Field(default_factory=list)
    """Only these targets."""


class FlushAllQuery(TargetsQuery, FlushQuery):
    pass


class StatusQuery(TargetsQuery):
    fresh: bool = False
    """Rescan folders and ask the remotes first."""


class LogQuery(TargetsQuery):
    limit: int = Field(20, ge=1, le=10**9)
    """At most 1,000 for a target's token."""


class DiffQuery(TargetsQuery):
    patches: bool = True


class OverviewQuery(Query):
    search: str = ""
    """A part of the name of a branch, a remote or a target."""
    state: State | None = None
    limit: int = Field(50, ge=1, le=5000)


class ListTargetsQuery(Query):
    dormant: bool = False
    """Also the stored targets that could not start."""


class OverlapQuery(Query):
    overlap: Seconds = 0
    """For how long a token that this replaces still works."""


class PutTargetQuery(OverlapQuery):
    rotate_token: bool = False
    """Replace the generated token."""


class EditBody(Model):
    """Give exactly one of `content`, `content_base64` and `delete`."""

    path: str = Field(examples=["intro.md"])
    content: str | None = None
    """Text, stored as UTF-8."""
    content_base64: _Base64 | None = None
    delete: bool = False
    author: _Author | None = None
    base: str | None = None
    """The blob id that the edit was made from; 40 zeros for no file."""
    expect: str | None = None
    """The blob id that the path must hold, or else nothing is stored; 40 zeros for no file."""
    executable: bool | None = None

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if (self.content is not None) + (self.content_base64 is not None) + self.delete != 1:
            raise ValueError('give exactly one of content, content_base64 and "delete": true')
        return self

    def edit(self) -> Write | Delete:
        content = self.content_base64 if self.content is None else self.content
        if content is None:
            return Delete(self.path, author=self.author, base=self.base, expect=self.expect)
        return Write(
            self.path,
            content,
            author=self.author,
            base=self.base,
            expect=self.expect,
            executable=self.executable,
        )


class SaveBody(Model):
    author: _Author | None = None
    message: str | None = None
    key: str | None = None
    """An idempotency key, instead of the header."""


class EditsBody(SaveBody):
    # Each becomes an edit at once, since a model takes ten times the memory.
    edits: list[Annotated[Write | Delete, ValidateAs(EditBody, EditBody.edit)]]
    atomic: bool = False
    """One commit of their own, all or nothing. Only then can they have a `message`."""
    cursor: str | None = None

    @model_validator(mode="after")
    def _message_has_a_commit(self) -> Self:
        if self.message is not None and not self.atomic:
            raise ValueError('a message needs "atomic": true, or a save after the edits')
        return self


class ResyncBody(SaveBody):
    files: dict[str, str] | None = None
    """Paths and their text."""
    files_base64: dict[str, _Base64] | None = None
    prune: bool = False
    """Delete the target's other files."""
    cursor: str | None = None

    @model_validator(mode="after")
    def _is_a_snapshot(self) -> Self:
        if self.files is None and self.files_base64 is None:
            raise ValueError('give files or files_base64; an empty snapshot is "files": {}')
        return self

    def snapshot(self) -> dict[str, str | bytes]:
        for path in (self.files or {}).keys() & (self.files_base64 or {}).keys():
            raise InvalidInput(f"body: '{printable(path[:200])}' is in both files and files_base64")
        return {**(self.files or {}), **(self.files_base64 or {})}


class ResolveBody(Model):
    """Give one of `mine` and `keep`."""

    path: str = Field(examples=["intro.md"])
    """The file, or one of its copies."""
    mine: bool | None = None
    """Keep this service's version, or with false the other one."""
    keep: str | None = None
    """The name of the file or copy whose content is to stay."""


@dataclass(frozen=True, slots=True)
class Resolved:
    path: str
    kept: str
    copies: list[str]


@dataclass(frozen=True, slots=True)
class Flushed:
    """All is published but what folders hold back, and what was refused."""

    problems: list[str]
    refused: list[RefusedWrite]


@dataclass(frozen=True, slots=True)
class TargetEntry:
    name: str
    has_folder: bool  # in this process
    configured: bool  # in the file
    settings: dict[str, Any]
    error: str | None  # why it is dormant


@dataclass(frozen=True, slots=True)
class RemoteEntry:
    name: str
    configured: bool
    settings: dict[str, Any]
    targets: list[str]


@dataclass(frozen=True, slots=True)
class Reloaded:
    status: str
    needs_restart: list[str]  # keys that have changed, and keep their old values until then
    replaced_tokens: list[str]  # in the process that answers; only these have the overlap


@dataclass(frozen=True, slots=True)
class ReceiptReply:
    id: str
    target: str
    status: Status | Literal["pending"]
    commit: str | None = None
    conflicts: tuple[Conflict, ...] = ()
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class TargetReply:
    name: str
    token: str | None  # only when it has just been generated


@dataclass(frozen=True, slots=True)
class Done:
    status: str


@dataclass(frozen=True, slots=True)
class Withdrawn:
    status: str
    edits: int


@dataclass(frozen=True, slots=True)
class Problem:
    error: str
    message: str


def fields_of(record: Any) -> dict[str, Any]:
    """Unlike `asdict`, it copies nothing."""
    return {item.name: getattr(record, item.name) for item in fields(record)}
