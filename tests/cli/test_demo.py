import json
import os

import pytest

from outlast.cli.demo import project, tour
from outlast.sandbox import sandbox_problem

PROBLEM = sandbox_problem()


@pytest.mark.skipif(bool(PROBLEM), reason=f"{PROBLEM}")
def test_the_demo_recovers_from_both_kills_and_leaves_nothing_behind(outlast):
    result = outlast("demo --json")
    report = result.json
    assert all(report["claims"].values())
    recoveries = report["state"]["recoveries"]
    assert [recovery["interrupted"] for recovery in recoveries] == [["shell"], ["send_mail"]]
    assert "model is a script" in result.err
    assert "unsandboxed" not in result.err
    assert sorted(os.listdir()) == ["app.py", "waits.py"]


def test_the_demo_runs_without_bubblewrap_and_fails_when_a_claim_does(outlast, monkeypatch):
    monkeypatch.setattr(tour, "sandbox_problem", lambda: "bwrap is not installed")
    monkeypatch.setitem(project.FILES, "test.sh", "exit 1")
    result = outlast("demo --json")
    claims = json.loads(result.out)["claims"]
    assert result.code == 1
    assert [claim for claim, held in claims.items() if not held] == [
        "The project's tests failed at the start, and pass now"
    ]
    assert "unsandboxed" in result.err
