import os
import re
from pathlib import Path

import httpx
import pytest

from outlast.cli.demo import project, tour
from outlast.sandbox import sandbox_problem
from tests.cli.terminal import read_until

pytestmark = pytest.mark.long

PROBLEM = sandbox_problem()


@pytest.mark.skipif(bool(PROBLEM), reason=f"{PROBLEM}")
def test_the_demo_recovers_from_both_kills_and_leaves_only_its_store(outlast, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "my cache")
    kept = Path("my cache/outlast/demo").absolute()
    kept.mkdir(parents=True)
    (kept / "from the last demo").touch()
    result = outlast("demo --json")
    report = result.json
    assert all(report["claims"].values())
    recoveries = report["state"]["recoveries"]
    assert [recovery["interrupted"] for recovery in recoveries] == [["shell"], ["send_mail"]]
    assert "model is a script" in result.err
    assert "unsandboxed" not in result.err
    assert sorted(os.listdir()) == ["app.py", "my cache", "waits.py"]
    assert not (kept / "from the last demo").exists()
    assert report["console"] == f"outlast serve --no-worker --store '{kept}' --show demo"

    server = outlast.start(report["console"].removeprefix("outlast ") + " --port 0")
    link = read_until(server.stderr, "\n")
    url, token = re.search(r"(http\S+)/#/runs/demo\?token=(\S+)", link).groups()
    with httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http:
        rows = http.get(f"{url}/v1/runs/demo/timeline").json()["rows"]
        assert [row["kind"] for row in rows].count("recovered") == 2
        assert project.FIX in http.get(f"{url}/v1/runs/demo/file?path=cart.sh").text


def test_the_demo_runs_without_bubblewrap_and_fails_when_a_claim_does(outlast, monkeypatch):
    monkeypatch.setattr(tour, "sandbox_problem", lambda: "bwrap is not installed")
    monkeypatch.setitem(project.FILES, "test.sh", "exit 1")
    result = outlast("demo")
    assert result.code == 1
    assert re.findall(r"FAILED +(.*\S)", result.out) == [
        "The project's tests failed at the start, and pass now"
    ]
    assert result.out.splitlines()[-1].startswith("  outlast serve --no-worker --store ")
    assert "unsandboxed" in result.err
    assert result.err.splitlines()[-1] == "Skipped the sandbox. bwrap is not installed"
