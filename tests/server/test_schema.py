"""Requests generated from the OpenAPI document, against the tests' own server."""

import os
from collections import Counter

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.server.api import ok, start
from tests.server.process import route

pytestmark = pytest.mark.long

EXAMPLES = int(os.environ.get("API_EXAMPLES", "8"))
"""For each route."""

RESTING = {"review": "waiting", "doubtful": "parked", "chat": "done"}


def aim(case, run, call, chance):
    """Generated IDs name nothing, so most are swapped for real ones."""
    if "id" in (case.path_parameters or ()):
        case.path_parameters["id"] = run
    if isinstance(case.body, dict):
        real = {"call": call, "checkpoint": 0, "task": "echo"}
        case.body |= {name: real[name] for name in real if name in case.body and chance}
    if case.path.endswith("/log"):
        case.query = {**(case.query or {}), "follow": "false"}


def fuzz(api, operation, targets, statuses):
    modes = schemathesis.GenerationMode
    cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes])

    @seed(8)
    @settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.sampled_from([*targets, None]), st.booleans())
    def attempt(case, target, keeps_body):
        if target:
            aim(case, *target, not keeps_body)
        reply = case.call(api.url, headers={"Authorization": f"Bearer {api.token}"})
        statuses[reply.status_code] += 1
        case.validate_response(reply, checks=[not_a_server_error, response_schema_conformance])

    attempt()


def new_targets(api):
    runs = [(start(api, task), status) for task, status in RESTING.items()]
    states = [run.until(status) for run, status in runs]
    return [(s["id"], (s["pending"] or s["outputs"])[0]["call"]) for s in states]


@pytest.mark.stores(pytest.param("sqlite", marks=pytest.mark.soak), "postgres")
def test_no_generated_request_meets_a_server_error_or_a_reply_off_its_schema(api, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    schema = schemathesis.openapi.from_dict(ok(api.http.get("/v1/openapi.json")))
    operations = [found.ok() for found in schema.get_all_operations()]
    targets, statuses = new_targets(api), Counter()
    # Reads first, while the runs still hold something to see.
    for operation in sorted(operations, key=lambda operation: operation.method):
        fuzz(api, operation, targets, statuses)
    assert statuses[200] >= len(operations)
    assert {400, 404, 422} <= statuses.keys()
    for id, _ in targets:
        ok(api.http.get(route(id, "timeline")))
