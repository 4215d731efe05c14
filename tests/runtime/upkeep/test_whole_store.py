"""What runs share, and the schema: each is checked, can be freed, and moves with the store."""

from contextlib import closing
from pathlib import Path

import apsw
import pytest

import outlast
from outlast.runtime.service import run_as_main
from outlast.runtime.settings import Settings
from outlast.runtime.upkeep.check import check_store
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.state.data import freeze
from outlast.state.errors import StoreDamaged, UsageError

pytestmark = pytest.mark.stores


@outlast.task
async def learn(facts: dict[str, str], namespace: str = "notes") -> None:
    for key, value in facts.items():
        await outlast.memory(namespace).put(key, {"says": value})


@outlast.task
async def recall(words: str, namespace: str = "notes") -> list[str]:
    return [fact.key for fact in await outlast.memory(namespace).search(words)]


@pytest.fixture
def client(store_location, tmp_path):
    with outlast.sync.connect(store_location, workdir=tmp_path / "work") as client:
        yield client


@pytest.fixture
def sql(store_location, request):
    def sql(text):
        if not isinstance(store_location, Path):
            return request.getfixturevalue("postgres").sql(f"SET search_path = outlast; {text}")
        with closing(apsw.Connection(str(store_location / "store.db"))) as connection:
            connection.set_busy_timeout(10_000)
            return connection.execute(text).fetchall()

    return sql


def service(client, method, *arguments):
    settings: Settings = client._worker.settings
    return run_as_main(settings, lambda service: getattr(service, method)(*arguments))


def problems(client):
    return [problem.message for problem in check_store(client._store, ProgressMeter()).problems]


def test_a_whole_store_moves_there_and_back_with_its_memory(client, tmp_path):
    file, many = tmp_path / "archive", {f"key {number}": "filler" for number in range(101)}
    with outlast.sync.connect(tmp_path / "other") as other:
        other.run(learn({**many, "sky": "blue skies"}), "first")
        other.run(learn({"sea": "green"}, "more"), "second")
        service(other, "export_all", file, None)
    assert service(client, "import_archive", file, None).runs == ["first", "second"]
    for id in "first", "second":
        client.get(id).rm()
    service(client, "export_all", file, None)

    with outlast.sync.connect(tmp_path / "third") as third:
        with pytest.raises(UsageError, match="holds no run"):
            third.import_(file)
        for _ in range(2):
            assert service(third, "import_archive", file, None).runs == []
        for store in client, third:
            assert (store.run(recall("blue")), store.run(recall("green", "more"))) == (
                ["sky"],
                ["sea"],
            )
            assert len([*store._store.facts.all()]) == 103


def test_an_import_replaces_no_fact(client, tmp_path):
    with outlast.sync.connect(tmp_path / "other") as other:
        other.run(learn({"grass": "green", "sky": "blue"}), "theirs")
        service(other, "export_all", tmp_path / "archive", None)
    client.run(learn({"sky": "grey"}), "ours")

    with pytest.raises(UsageError, match="another value for the fact 'sky'"):
        client.import_(tmp_path / "archive")
    assert ([run.id for run in client.list()], client.run(recall("blue green"))) == (["ours"], [])


def test_a_namespace_is_removed_and_the_others_stay(client):
    for namespace in "notes", "more":
        client.run(learn({"sky": "blue"}, namespace))
    service(client, "remove_memory", "notes")

    assert (client.run(recall("blue")), client.run(recall("blue", "more"))) == ([], ["sky"])
    with pytest.raises(UsageError, match=r"no namespace 'notes'. The store has 'more'"):
        service(client, "remove_memory", "notes")


def test_a_changed_fact_is_found_by_check_and_never_returned(client, sql, store_location):
    client.run(learn({"sky": "blue"}))
    other = freeze({"says": "blur"}).hex()
    literal = f"x'{other}'" if isinstance(store_location, Path) else rf"'\x{other}'"
    sql(f"UPDATE facts SET value = {literal}")

    assert problems(client) == ["The fact 'sky' in memory('notes') is damaged."]
    with pytest.raises(StoreDamaged, match="not what was written"):
        client.run(recall("sky"))


def test_check_finds_what_the_schema_lacks_and_allows_additions(client, sql):
    sql("CREATE TABLE theirs (id INTEGER); CREATE INDEX their_index ON runs (task)")
    assert problems(client) == []
    sql("DROP TABLE spending; DROP INDEX runs_by_parent")
    assert {*problems(client)} == {
        "Its table spending is missing.",
        "Its index runs_by_parent is missing.",
    }


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("harm", "problem"),
    [
        ("DROP TRIGGER follow_on", "Its trigger follow_on is missing."),
        ("ALTER TABLE offers RENAME task TO tusk", "Its table offers has been changed."),
    ],
)
def test_check_finds_a_changed_schema_in_sqlite(client, sql, harm, problem):
    sql(harm)
    assert problems(client) == [problem]
