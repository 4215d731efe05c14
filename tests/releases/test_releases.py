"""What each release stored opens whole in this one, and its runs go on."""

import json
import tarfile
from collections import Counter
from pathlib import Path

import pytest

from tests.releases.fixture import HERE, restore, unpack
from tests.releases.stage import stage_for
from tests.releases.subjects import SUBJECTS
from tests.support.sandboxes import require
from tests.support.worker import wait_until


def subjects_in(archive):
    with tarfile.open(archive) as tar:
        return [name for name in SUBJECTS if f"./{name}" in tar.getnames()]


FIXTURES = [
    (archive.name.removesuffix(".tar.xz"), name)
    for archive in sorted(HERE.glob("*.tar.xz"))
    for name in subjects_in(archive)
]
pytestmark = [pytest.mark.long, pytest.mark.parametrize(("release", "name"), FIXTURES)]


@pytest.fixture(autouse=True)
def _in_the_fixture(release, name, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(release, tmp_path) / name)


@pytest.fixture(params=["sqlite", "postgres", "export"])
def kind(request):
    return request.param


@pytest.fixture
def stage(name, kind, request):
    subject, store = SUBJECTS[name], "imported" if kind == "export" else "store"
    for backend in getattr(subject, "SANDBOXES", ()):
        require(backend)
    if kind == "postgres":
        server = request.getfixturevalue(getattr(subject, "POSTGRES", "postgres"))
        store = restore("postgres.sql", server)
    with stage_for(subject, store) as stage:
        for archive in Path().glob("*.outlast") if kind == "export" else ():
            if archive.stem == "all":
                stage.do("import", archive)
            else:
                stage.client.import_(archive)
        yield stage


def only_as_in(then, now):
    """A later release may add fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {name: only_as_in(then[name], now[name]) for name in then.keys() & now.keys()}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [*map(only_as_in, then, now)]
    return now


def result_for(subject, state):
    result = subject.RESULTS[state["id"] if state["id"] in subject.RESULTS else state["task"]]
    return result(state) if callable(result) else result


def test_runs_open_and_resume(release, name, kind, stage):
    subject = SUBJECTS[name]
    then = json.loads(Path("postgres.json" if kind == "postgres" else "sqlite.json").read_text())
    if (release, name) == ("0.1.0", "statuses"):  # It had a task's question only among its events.
        then["agent"]["pending"][0]["question"] = "Anything else?"
    if (kind, name) == ("export", "crowds"):  # An archive has no places under limits.
        then["held"]["held_by"] = None
    assert only_as_in(then, stage.states()) == then
    lengths = {id: [*stage.client.log(id)][-1].seq for id in then}

    Path("trace").touch()
    with stage.running("worker", subject.APP):
        subject.move_on(stage, then)
        moving = "queued", "running", "waiting"
        wait_until(lambda: all(run.status not in moving for run in stage.client.list()), "all")

    now = stage.states()
    assert {id: state["result"] for id, state in now.items()} == {
        id: result_for(subject, state) for id, state in (now | then).items()
    }
    due = [body for id in then for body in subject.NOT_YET_RUN.get(id, ())]
    due += getattr(subject, "AFTER_IMPORT", ()) if stage.is_imported else ()
    assert Counter(Path("trace").read_text().splitlines()) == Counter(due)
    # A wait that was not recognised would have begun again, as another call.
    for id, state in then.items():
        waits = {c["call"] for c in state["pending"] if c["status"] in ("waiting", "retrying")}
        ended = {line.call for line in stage.client.log(id, after=lengths[id])}
        assert waits <= ended or state["status"] == "cancelled", id
    stage.do("check")
    if not stage.is_imported and hasattr(subject, "verify"):
        subject.verify(stage)
