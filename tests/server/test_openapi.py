"""Requests generated from the service's own OpenAPI document."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

from branchworker.server.routes import OPERATIONS
from fixtures.git import BareRemote
from fixtures.service import ADMIN, Served, write_config

CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
EXAMPLES = 8


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    remote = BareRemote(folder / "site.git")
    with Served(write_config(folder, remote.url, {"site": {"path": "docs"}})) as running:
        yield running
    assert running.server.unpublished == 0
    remote.fsck()


@pytest.fixture(scope="module")
def schema(served):
    return schemathesis.openapi.from_url(f"{served.url}/openapi.json")


def confine(case):
    """A generated target may name only the test's own remote, and no folder, file or variable."""
    if case.path == "/api/v1/targets/{name}":
        if isinstance(case.body, dict):
            outward = ("folder", "token_file", "token_env", "read_token_file", "read_token_env")
            case.body = {key: it for key, it in case.body.items() if key not in outward}
            case.body["remote"] = "origin"
        elif case.method == "PUT":
            case.body = []
        case.path_parameters["name"] = "generated"
    elif "/remotes/" in case.path:
        if case.method == "PUT":
            case.body = {"url": "site.git", "branches": None}
        case.path_parameters["name"] = "generated"
    elif "{name}" in case.path:
        case.path_parameters["name"] = "site"
    if case.path.endswith("/flush"):  # a flush that is given no time fails, as it should
        case.query, case.body = {}, {}
    elif case.query and "wait" in case.query:
        case.query["timeout"] = 0


def test_the_document_is_valid(schema):
    schema.validate()


# The stream of events has no end for a generated request to wait for.
@pytest.mark.parametrize(
    "operation",
    [it for it in OPERATIONS if not it.path.endswith("/events")],
    ids=lambda it: it.handler.__name__,
)
def test_replies_match_the_document(schema, operation):
    described = schema[operation.path][operation.method]

    @settings(
        max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    @given(described.as_strategy(generation_mode=GenerationMode.POSITIVE))
    def run(case):
        confine(case)
        case.call_and_validate(headers={"Authorization": f"Bearer {ADMIN}"}, checks=CHECKS)

    run()
