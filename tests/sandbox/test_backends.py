"""A back end that cannot start is an error with its cure, and no other takes its place."""

import os

import pytest

from outlast.sandbox import sandbox_problem
from outlast.state.errors import SandboxError
from tests.sandbox.conftest import Machine
from tests.workspace.bench import write


@pytest.mark.parametrize(
    ("why", "cure"),
    [
        ("not installed", "apt install bubblewrap"),
        ("bwrap: No permissions to create a new namespace", "allows user namespaces"),
        ("bwrap: setting up uid map: Permission denied", "bwrap-userns-restrict"),
        ("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", "bwrap-userns-restrict"),
    ],
)
def test_an_unusable_bubblewrap_is_an_error_with_its_cure(bench, tmp_path, monkeypatch, why, cure):
    if installed := why.startswith("bwrap:"):
        write(tmp_path, {"bin/bwrap": f"#!/bin/sh\necho {why} >&2; exit 1"})
        os.chmod(tmp_path / "bin/bwrap", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    with pytest.raises(SandboxError, match=f"(?s){why}.*{cure}.*--sandbox none"):
        Machine("bubblewrap", bench.open()).run("true")
    assert why in sandbox_problem()
    assert ("install bubblewrap" in sandbox_problem()) != installed


@pytest.mark.parametrize(
    ("script", "why"),
    [
        (None, "runsc is not installed"),
        ("echo runsc version 0.0~20221219.0", "release 20221219, which is too old"),
        ("echo runsc version VERSION_MISSING", "release unknown"),
    ],
)
def test_a_missing_or_old_runsc_is_an_error_with_its_cure(
    bench, tmp_path, monkeypatch, script, why
):
    if script:
        write(tmp_path, {"bin/runsc": f"#!/bin/sh\n{script}"})
        os.chmod(tmp_path / "bin/runsc", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    machine = Machine("gvisor", bench.open())

    with pytest.raises(SandboxError, match=f"{why}.*20240729 or later"):
        machine.run("touch ran")
    assert not (machine.copy.path / "ran").exists()
