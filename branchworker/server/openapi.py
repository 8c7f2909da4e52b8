"""The OpenAPI document of the routes."""

import re
from collections.abc import Iterator
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from branchworker.server.routes import OPERATIONS, Operation
from branchworker.server.schemas import Problem

_Json = dict[str, Any]

_HEADERS = {
    "If-Match": "`*` or ETags. Unless the file is one of them, the answer is 412.",
    "If-None-Match": "`*` or ETags. If the file is one of them, a write gets 412 and a read 304.",
    "Cache-Control": "`max-age=N`: the remote is not asked if it was within N seconds.",
    "Idempotency-Key": "A request with a key seen in the last 24 hours gets the first receipt.",
}
_AUDIENCES = {"admin": " (admin only)", "metrics": " (admin, or the metrics token)"}
_ERRORS = {
    "4XX": "The request was turned away, and nothing was stored. 429 has Retry-After.",
    "5XX": "It cannot be served now (503, with Retry-After), or the remote or the service failed.",
}


def document() -> _Json:
    used = {Problem, *(it for op in OPERATIONS for it in (op.body, *op.replies.values()))}
    types = sorted((it for it in used if it is not None and not isinstance(it, str)), key=str)
    found, shared = TypeAdapter.json_schemas(
        [(it, "validation", TypeAdapter(it)) for it in types],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {kind: schema for (kind, _), schema in found.items()}
    paths: dict[str, _Json] = {}
    for operation in OPERATIONS:
        described = _operation(operation, schemas)
        paths.setdefault(operation.path, {})[operation.method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "branchworker", "version": version("branchworker")},
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(operation: Operation, schemas: dict[Any, _Json]) -> _Json:
    responses = {
        str(status): {"description": HTTPStatus(status).phrase, **_content(kind, schemas)}
        for status, kind in operation.replies.items()
    }
    described: _Json = {
        "operationId": operation.handler.__name__ + "_root" * _is_for_root(operation),
        "summary": operation.summary + _AUDIENCES.get(operation.access, ""),
        "parameters": list(_parameters(operation)),
        "responses": responses,
    }
    if operation.access != "public":
        described["security"] = [{"token": []}]
        for statuses, meaning in _ERRORS.items():
            responses[statuses] = {"description": meaning, **_content(Problem, schemas)}
    if operation.body is not None:
        described["requestBody"] = _content(operation.body, schemas)
    return described


def _is_for_root(operation: Operation) -> bool:
    return any(it.path == f"{operation.path}/{{path}}" for it in OPERATIONS)


def _content(kind: Any, schemas: dict[Any, _Json]) -> _Json:
    if kind is None:
        return {}
    if isinstance(kind, str):
        is_text = kind.startswith("text/")
        schema = {"type": "string"} if is_text else {"type": "string", "format": "binary"}
        return {"content": {kind: {"schema": schema}}}
    return {"content": {"application/json": {"schema": schemas[kind]}}}


def _parameters(operation: Operation) -> Iterator[_Json]:
    text = {"type": "string"}
    for name in re.findall(r"\{(\w+)\}", operation.path):
        yield {"name": name, "in": "path", "required": True, "schema": text | {"minLength": 1}}
    for name in operation.headers:
        yield {"name": name, "in": "header", "description": _HEADERS[name], "schema": text}
    if operation.query is not None:
        for name, schema in operation.query.model_json_schema()["properties"].items():
            if options := schema.pop("anyOf", None):  # a query cannot say null; it leaves out
                schema = options[0] | {"description": schema.get("description", "")}
            description = schema.pop("description", "")
            yield {"name": name, "in": "query", "description": description, "schema": schema}
