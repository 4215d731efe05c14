import asyncio
import sys
from contextlib import closing, suppress

import apsw
import psycopg
import pytest

import outlast
from outlast.runtime.service import run_as_main
from outlast.runtime.upkeep.check import check_store
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.state.data import freeze
from outlast.state.errors import StoreError
from outlast.store.facts import FactChange
from tests.support.embeddings import by_topic, load_minilm, minilm

both_stores = pytest.mark.stores("sqlite", "pgvector")

FACTS = {"a": "a kitten", "b": "a truck", "c": "some coffee"}


@pytest.fixture
def do(here):
    """Calls a function in a new run, and gives it the memory."""
    runs = iter(range(100))

    def do(work, embed=by_topic, namespace="n"):
        task = outlast.task(lambda: work(outlast.sync.memory(namespace, embed)))
        return here.run(task(), id=f"run-{next(runs)}")

    return do


def put(facts):
    return lambda memory: [memory.put(key, value) for key, value in facts.items()]


def best(*queries):
    return lambda memory: [fact.key for query in queries for fact in memory.search(query, 1)]


def noting(seen):
    def embed(texts):
        seen.extend(texts[:-1])  # The last is the sample.
        return by_topic(texts)

    return embed


@both_stores
@pytest.mark.long
def test_a_real_model_finds_facts_that_share_no_word_with_the_query(do):
    load_minilm()
    facts = {
        "1": "Asked for a refund of a damaged parcel",
        "2": "Is allergic to peanuts, as is their son",
        "3": "Commutes by bicycle",
        "4": "Invoice ZX81 was paid",
        "5": "Invoice ZX18 was paid",
    }
    queries = "who wants their money back?", "food intolerance", "riding to work", "ZX81", "ZX18"
    do(put(facts), minilm)

    assert do(best(*queries), minilm) == ["1", "2", "3", "4", "5"]
    assert do(best(*queries[:3]), None) == ["2", "2"]


@both_stores
def test_a_search_ranks_by_meaning_and_by_words_within_its_namespace(do):
    do(put(FACTS | {"d": "a truck named Bess", "odd": "\0 \ud800"}))
    do(put({"z": "cat"}), namespace="other")

    assert do(best("cat", "tea", "car Bess", "Bess", " ")) == ["a", "c", "d", "d"]
    assert do(lambda memory: memory.search("cat", 1)[0].value) == "a kitten"


@both_stores
@pytest.mark.parametrize("embed", [by_topic, None])
def test_an_overwritten_or_deleted_fact_loses_its_old_meaning(do, embed):
    do(put(FACTS))
    do(lambda memory: [memory.delete("b"), put({"c": "truck", "a": "coffee"})(memory)], embed)

    assert do(best("car", "tea")) == ["c", "a"]
    assert do(lambda memory: len(memory.search("car"))) == 2


@both_stores
def test_facts_put_without_embed_are_embedded_once_by_the_next_search(do):
    seen = []
    do(put({f"x{number}": "filler" for number in range(33)} | FACTS), None)

    assert do(best("cat", "tea"), noting(seen)) == ["a", "c"]
    assert len(seen) == len(set(seen)) == 33 + 3 + 2


@both_stores
@pytest.mark.parametrize("change", [lambda v: v[::-1], lambda v: [0, *v]])
def test_vectors_of_another_model_with_the_same_name_are_not_compared(do, change):
    do(put(FACTS), lambda texts: by_topic(texts))

    changed = do(best("cat", "car", "tea"), lambda texts: [*map(change, by_topic(texts))])
    assert changed == ["a", "b", "c"]


@both_stores
def test_a_fact_overwritten_while_it_is_embedded_does_not_get_the_old_vector(do, here):
    def overwriting(texts):
        if "a a kitten" in texts:
            with (
                outlast.sync.connect(here.store) as client,
                client._store.database.transaction() as t,
            ):
                FactChange("n", "a", freeze("coffee")).commit(t, 0)
        return by_topic(texts)

    do(put({"0": "nothing", "a": "a kitten"}), None)
    do(best("cat"), overwriting)

    assert do(best("tea"), overwriting) == ["a"]


@both_stores
def test_a_vector_of_zeros_is_near_to_nothing(do):
    def embed(texts):
        return [vector[:-1] for vector in by_topic(texts)]

    do(put({"0": "nothing"} | FACTS), embed)
    assert do(best("tea", "nothing", "unknown"), embed) == ["c", "0"]


@both_stores
def test_a_workspace_step_searches_and_its_vectors_commit_with_it(do):
    do(put({"a": "a kitten"}), None)
    memory = outlast.sync.memory("n", noting(seen := []))

    @outlast.step(workspace=True)
    def note(key, value):
        memory.put(key, value)
        assert [fact.key for fact in memory.search("cat")] == ["a"]
        if key == "lost":
            raise ValueError

    def work(_):
        with suppress(ValueError):
            note("lost", "tea")
        note("kept", "truck")
        return [fact.key for fact in memory.search("car")]

    assert do(work) == ["kept", "a"]
    assert seen.count("kept truck") == 1


def test_an_async_function_serves_def_and_async_tasks(do, here):
    async def embed(texts):
        await asyncio.sleep(0)
        return by_topic(texts)

    @outlast.task
    async def recall():
        return (await outlast.memory("n", embed).search("tea"))[0].key

    do(put(FACTS), embed)
    assert do(best("car"), embed) == ["b"]
    assert here.run(recall()) == "c"


def test_a_live_run_can_be_given_embed(here):
    embed, seen = None, []

    @outlast.task
    def task():
        memory = outlast.sync.memory("n", embed)
        memory.put("a", "a kitten")
        before = best("cat")(memory)
        here.crash_once()
        return [before, best("cat")(memory)]

    here.run_to_crash(task())
    embed = noting(seen)
    assert here.run(task()) == [[], ["a"]]
    assert seen == ["cat", "a a kitten"]


@both_stores
def test_check_export_and_rm_cover_vectors(do, here, tmp_path):
    do(put(FACTS))
    with outlast.sync.connect(here.store) as client:

        def service(method, *arguments):
            run_as_main(client._worker.settings, lambda s: getattr(s, method)(*arguments))

        def problems():
            return [p.message for p in check_store(client._store, ProgressMeter()).problems]

        assert problems() == []
        service("export_all", tmp_path / "archive", None)
        sql(here.store, "UPDATE fact_vectors SET checksum = 0 WHERE id = 1")
        assert problems() == ["The vector of 'a' in memory('n') is damaged. Put it again."]
        service("remove_memory", "n")
    assert sql(here.store, "SELECT id FROM fact_vectors UNION SELECT id FROM vector_spaces") == []

    here.store = tmp_path / "other"
    with outlast.sync.connect(here.store) as client:
        service("import_archive", tmp_path / "archive", None)
    assert do(best("cat", "tea")) == ["a", "c"]


def sql(store, text):
    if isinstance(store, str):
        with psycopg.connect(store, options="-c search_path=outlast") as connection:
            cursor = connection.execute(text)
            return cursor.description and cursor.fetchall()
    with closing(apsw.Connection(str(store / "store.db"))) as connection:
        connection.set_busy_timeout(10_000)
        return connection.execute(text).fetchall()


@pytest.mark.parametrize(
    ("embed", "problem"),
    [
        (lambda texts: [[1.0]], "1 vectors for 2 texts"),
        (lambda texts: [1.0, 2.0], r"returned \[1.0, 2.0\]"),
        (lambda texts: [[1.0], [1.0, 2.0]], "vectors of 1 and 2 numbers"),
        (lambda texts: [[float("nan")]] * 2, "not finite"),
        (3, "embed is a Pydantic AI embedding model"),
    ],
)
def test_a_bad_embed_is_refused_and_nothing_is_put(do, embed, problem):
    with pytest.raises(outlast.OutlastError, match=problem):
        do(put(FACTS), embed)
    assert do(lambda memory: memory.get("a"), None) is None


def test_without_the_extra_the_run_stops_unpaid_and_goes_on_once_it_is_there(here, monkeypatch):
    seen = []
    task = outlast.task(lambda: outlast.sync.memory("n", noting(seen)).put("a", "cat"))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "sqlite_vec", None)
        with pytest.raises(StoreError, match=r"pip install '\.\[embeddings\]'"):
            here.run(task())
    assert seen == []

    here.run(task())
    assert seen == ["a cat"]


@pytest.mark.stores("postgres")
def test_without_pgvector_the_error_names_it(do, postgres):
    if postgres.sql("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("this machine's own PostgreSQL has pgvector")
    with pytest.raises(StoreError, match=r"needs pgvector.*apt install"):
        do(put(FACTS))


@pytest.mark.long
def test_a_role_that_may_not_turn_pgvector_on_is_told_who_can(do, here, pgvector):
    pgvector.sql("CREATE ROLE plain LOGIN PASSWORD 'plain'")
    pgvector.sql("CREATE DATABASE plain OWNER plain")
    here.store = f"postgresql://plain:plain@{pgvector.host}:{pgvector.port}/plain"
    with pytest.raises(StoreError, match="CREATE EXTENSION vector"):
        do(put(FACTS))

    administrator = pgvector.url.removesuffix("postgres") + "plain"
    sql(
        administrator, "CREATE SCHEMA more AUTHORIZATION plain; CREATE EXTENSION vector SCHEMA more"
    )
    do(put(FACTS))
    assert do(best("tea")) == ["c"]
