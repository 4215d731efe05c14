"""Threads under `check`, `gc`, `export` and `import`."""

import io
from contextlib import closing
from pathlib import Path

import apsw
import msgpack
import pytest

import outlast
from outlast.integrations.langgraph import Saver
from outlast.runtime.upkeep import archive, shared_records
from outlast.runtime.upkeep.check import check_store
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.state.errors import StoreDamaged, UsageError
from outlast.store.store import Store
from outlast.store.thread_upkeep import ThreadUpkeep
from tests.integrations.langgraph.saver.graphs import THREAD, desk, edit
from tests.integrations.langgraph.saver.history import files, whole_history
from tests.runtime.upkeep.test_archives import forge

on_each_store = pytest.mark.stores


@pytest.fixture
def here(store_location, tmp_path):
    with outlast.sync.connect(store_location, workdir=tmp_path / "work") as client:
        yield client


@pytest.fixture
def there(tmp_path):
    with outlast.sync.connect(tmp_path / "there") as client:
        yield client


@pytest.fixture
def saver_there(tmp_path):
    with Saver(tmp_path / "there") as saver:
        yield saver


@pytest.fixture
def move(tmp_path):
    def move(id, source, target):
        source.get(id).export(tmp_path / "archive")
        return target.import_(tmp_path / "archive")

    return move


@pytest.fixture
def sql(store_location, request):
    def sql(text):
        if not isinstance(store_location, Path):
            return request.getfixturevalue("postgres").sql(text.replace("thread", "outlast.thread"))
        with closing(apsw.Connection(str(store_location / "store.db"))) as connection:
            connection.set_busy_timeout(10_000)
            return connection.execute(text).fetchall()

    return sql


def problems(client):
    return [problem.message for problem in check_store(client._store, ProgressMeter()).problems]


def after(run, name):
    return next(o.checkpoint for o in run.state().outputs if o.result == name)


def add(saver, name):
    desk(saver, "x").update_state(THREAD, {"files": [name]}, "x")


@on_each_store
def test_a_run_takes_its_thread_along_and_replays_and_rewinds_there(
    here, saver, there, saver_there, move
):
    add(saver_there, "plain")
    there.run(edit("x"), "earlier")
    there.run(edit("ab"), "run")
    add(saver_there, "later")

    run = move("run", there, here)

    assert list(saver.list(THREAD)) == list(saver_there.list(THREAD))
    run.rewind(after(run, "a"))
    assert files(saver) == ["plain", "x", "a"]
    assert here.run(edit("ab"), "run") == files(saver) == ["plain", "x", "a", "b"]
    whole_history(saver)
    assert problems(here) == []


@on_each_store
@pytest.mark.parametrize("order", ["ac", "ca"])
def test_runs_that_share_a_thread_move_one_by_one(here, there, saver, saver_there, move, order):
    for names in "ab", "cd":
        here.run(edit(names), names[0])
    for id in order:
        move(id, here, there)
    assert list(saver_there.list(THREAD)) == list(saver.list(THREAD))

    there.get("c").rewind(after(there.get("c"), "c"))
    assert files(saver_there) == list("abc")
    assert there.run(edit("cd"), "c") == list("abcd")


def test_an_import_brings_a_thread_forward_but_hides_nothing(
    here, there, saver_there, move, caplog
):
    for name in "ab":
        here.run(edit(name), name)
        move(name, here, there)
        assert files(saver_there)[-1] == name

    add(saver_there, "only there")
    here.run(edit("cd"), "c")
    run = move("c", here, there)

    assert files(saver_there) == ["a", "b", "only there"]
    assert "saved states that the archive's lacks" in caplog.text
    run.rewind(after(run, "c"))
    assert there.run(edit("cd"), "c") == list("abcd")


def test_a_run_from_an_archive_without_threads_makes_its_own_unless_that_had_a_past(
    here, there, saver_there, tmp_path
):
    for names in "ab", "cd":
        here.run(edit(names), names)
    for names in "ab", "cd":
        run = here.get(names)
        run.rewind(after(run, names[0]))
        run.export(file := tmp_path / names)
        records = archive.records(io.BytesIO(file.read_bytes()))
        forge(file, [record for record in records if record[0] not in shared_records.KINDS])
        there.import_(file)

    assert there.run(edit("ab"), "ab") == files(saver_there) == ["a", "b"]
    with pytest.raises(Exception, match="this store does not have that"):
        there.run(edit("cd"), "cd")


def test_a_pin_shows_no_more_after_a_move_than_before(here, there, saver, move):
    add(saver, "before")

    @outlast.task
    def reader():
        return files(Saver())

    here.run(reader(), "reader")
    here.get("reader").rewind(1)
    add(saver, "unseen")
    move("reader", here, there)
    assert there.run(reader(), "reader") == ["before"]


def test_a_thread_is_not_ahead_of_a_run_that_went_on_during_its_export(
    here, there, saver_there, store_location, tmp_path
):
    here.run(edit("ab"), "run")
    run = here.get("run")
    run.rewind(after(run, "a"))

    def go_on(phase, done, _):
        if (phase, done) == ("Writing threads", 0):
            with outlast.sync.connect(store_location) as worker:
                worker.run(edit("ab"), "run")

    run.export(tmp_path / "archive", progress=go_on)
    there.import_(tmp_path / "archive")
    assert files(saver_there) == ["a"]
    assert there.run(edit("ab"), "run") == files(saver_there) == ["a", "b"]


@on_each_store
def test_gc_frees_what_only_a_removed_run_could_reach(here, there, saver, sql, move):
    here.run(edit("x"), "earlier")
    here.run(edit("abc"), "run")
    run = here.get("run")
    run.fork(after(run, "a"), "fork")
    here.get("earlier").rewind(0)  # Readers now see neither run's writes.
    [(before,)] = sql("SELECT count(*) FROM thread_notes")
    here.gc()
    assert sql("SELECT count(*) FROM thread_notes") == [(before,)]

    run.rm()
    here.get("earlier").rm()
    here.gc()

    assert 0 < sql("SELECT count(*) FROM thread_notes")[0][0] < before / 2
    assert (files(saver), problems(here)) == ([], [])
    move("fork", here, there)
    assert here.run(edit("abc"), "fork") == there.run(edit("abc"), "fork") == list("xabc")


HARM = {
    "is not what was written": "UPDATE thread_notes SET id = 'other' WHERE key = 1",
    "part of this": "DELETE FROM thread_pieces WHERE base IS NULL",
    "is not what": "UPDATE thread_pieces SET data = (SELECT data FROM thread_notes LIMIT 1)",
    "layers is missing": "DELETE FROM thread_layers WHERE visit IS NULL",
    "latest layer is missing": "UPDATE threads SET head = 5",
}


@on_each_store
@pytest.mark.parametrize("why", HARM)
def test_check_names_a_damaged_thread_and_no_export_spreads_it(here, sql, tmp_path, why):
    here.run(edit("a"), "run")
    sql(HARM[why])

    [problem] = problems(here)
    assert problem.startswith("The thread 'thread' is damaged")
    assert why in problem
    with pytest.raises(StoreDamaged):
        here.get("run").export(tmp_path / "archive")


def test_a_thread_that_keeps_changing_is_read_under_its_lock(here, store_location, monkeypatch):
    here.run(edit("a"), "run")
    with closing(Store(store_location)) as store:
        unlocked = ThreadUpkeep(store.database).copy("thread")
        monkeypatch.setattr("outlast.store.thread_upkeep.UNLOCKED_READS", 0)
        assert ThreadUpkeep(store.database).copy("thread") == unlocked


def with_field(records, of, place, value):
    for kind, body in records:
        if kind == of:
            fields = msgpack.unpackb(body)
            body = msgpack.packb([*fields[:place], value, *fields[place + 1 :]])
        yield kind, body


def test_an_archive_with_a_malformed_thread_adds_nothing(here, there, saver_there, tmp_path):
    here.run(edit("a"), "run")
    here.get("run").export(file := tmp_path / "archive")
    records = list(archive.records(io.BytesIO(file.read_bytes())))
    for forged in (
        [record for record in records if record[0] != archive.PIECE],
        [record for record in records if record[0] != archive.THREAD],
        with_field(records, archive.THREAD, 1, 5),
        with_field(records, archive.LAYER, 4, 2),
        with_field(records, archive.LAYER, 6, 1 << 63),
        with_field(records, archive.NOTE, 1, "\0"),
        with_field(records, archive.NOTE, 3, b"junk"),
        with_field(records, archive.PIECE, 1, b"another base"),
    ):
        forge(file, forged)
        with pytest.raises(UsageError, match=r"thread.*malformed"):
            there.import_(file)
    assert (there.list(), saver_there.get_tuple(THREAD)) == ([], None)
