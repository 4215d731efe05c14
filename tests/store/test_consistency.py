"""`check` finds faults in labels, limits, declarations, schedules, events, images and models."""

from datetime import UTC, datetime

import pytest

import outlast
from outlast.runtime.upkeep.check import check_store
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.state.allowances import Need
from outlast.state.data import freeze
from outlast.state.entries import Created
from outlast.state.run_events import RunEvent
from outlast.store.declarations import Declaration, DeclaredSet
from outlast.store.events import RaisedEvent, handler_declaration
from outlast.store.images import StoredImage
from outlast.store.new_runs import NewRun
from outlast.store.schedules import Progress

pytestmark = pytest.mark.stores

FAULTS = {
    "DELETE FROM labels": ("held", "differ in its labels"),
    "UPDATE labels SET label = 'customer=other'": ("held", "differ in its labels"),
    "UPDATE runs SET labels = '{' WHERE id = 'held'": ("held", "differ in its labels"),
    "UPDATE runs SET priority = 1 WHERE id = 'held'": ("held", "differ in its priority"),
    "UPDATE runs SET isolation = 2 WHERE id = 'held'": ("held", "differ in its isolation"),
    "INSERT INTO labels VALUES ('a=b', 99)": (None, "table labels has rows of a run"),
    "UPDATE places SET state = 'hovers'": ("held", "stray place under the limit 'api'"),
    "UPDATE runs SET status = 'done' WHERE id = 'held'": ("held", "stray place"),
    "DELETE FROM places": ("held", "no worker would find it"),
    "UPDATE places SET run = 99; UPDATE runs SET wake_at = 1": (None, "table places has rows"),
    "UPDATE declared_sets SET content = '[[], []]'": (None, "set of declarations is damaged"),
    "UPDATE declared_sets SET content = ''": (None, "set of declarations is damaged"),
    "UPDATE declarations SET data = '{}' WHERE name = 'api'": (None, "'api' (limit) is not as"),
    "DELETE FROM declarations WHERE name = 'api'": (None, "'api' (limit) is not as"),
    "UPDATE schedules SET progress = '{'": (None, "schedule 'daily' is damaged"),
    """UPDATE schedules SET progress = '{"owed": 1}'""": (None, "schedule 'daily' is damaged"),
    "UPDATE events SET data = '{}'": (None, "handler 'page' is damaged"),
    "UPDATE images SET env = substr(env, 1, 3)": (None, "image are damaged"),
    "UPDATE vector_spaces SET model = 'other'": (None, "model in memory('notes')"),
}


@pytest.fixture
def store(open_store):
    """A sound store with a row in each of those tables."""
    store = open_store()
    created = Created(name="task", value=freeze({}), uid="u", labels={"customer": "acme"})
    image, need = StoredImage(b"key", b"snapshot", {"PATH": "/bin"}), Need("api", "", 1, None, 1)
    store.create(NewRun("held", created, image=image, needs=[need])).result()

    declarations = (
        Declaration("limit", "api", {"concurrency": 1}),
        Declaration("schedule", "daily", {}),
        handler_declaration("done", "page", None),
    )
    store.declarations.register("w", 60, DeclaredSet(frozenset(["task"]), declarations)).result()
    progress = Progress(["every", 60], 1.0, [2.0], ["daily@1"])
    assert store.schedules.move(store.schedules.in_force()["daily"], progress).result()

    about = {"run": "r", "task": "task", "labels": {}, "time": datetime.now(UTC)}
    event = RunEvent(name="done", status="done", reason=None, question=None, next=None, **about)
    store.writer.submit(lambda transaction: RaisedEvent(event).commit(transaction, 0)).result()
    store.facts.vectors.space("notes", "model", b"")
    assert problems(store) == []
    return store


def problems(store):
    return check_store(store, ProgressMeter()).problems


@pytest.mark.parametrize("harm", FAULTS)
def test_a_fault_is_found_and_named(store, sql, harm):
    sql(harm)
    [problem], (run, words) = problems(store), FAULTS[harm]
    assert (problem.run, words in problem.message) == (run, True), problem


def test_two_apps_may_declare_one_name_differently(store):
    other = DeclaredSet(frozenset(["other"]), (Declaration("limit", "api", {"concurrency": 2}),))
    store.declarations.register("other", 60, other).result()
    assert problems(store) == []


def test_the_advice_mends_a_run(store, sql, store_location, tmp_path):
    with outlast.sync.connect(store_location, workdir=tmp_path / "client") as client:
        run = client.get("held")
        sql("DELETE FROM places")
        run.pause()
        run.resume()
        assert problems(store) == []

        sql("INSERT INTO labels VALUES ('a=b', 99)")
        client.gc()
        assert problems(store) == []

        sql("DELETE FROM labels; UPDATE runs SET priority = 1")
        run.export(tmp_path / "archive")
        run.rm()
        client.import_(tmp_path / "archive")
        assert problems(store) == []
