"""A thread under replay, rewind and fork, as a reader outside the run finds it."""

import pytest
from langgraph.graph import START, StateGraph

import outlast
from outlast.integrations.langgraph import Saver
from outlast.state.errors import UsageError
from tests.integrations.langgraph.saver.graphs import (
    THREAD,
    State,
    ask,
    chain,
    desk,
    edit,
    sign,
    texts,
    think,
    writer,
)
from tests.integrations.langgraph.saver.history import files, values, whole_history
from tests.support.worker import wait_until

pytestmark = pytest.mark.stores


def after(run, name):
    """The checkpoint at which that file was written."""
    return next(o.checkpoint for o in run.state().outputs if o.result == name)


def finished(world, job, id="run"):
    world.client.run(job, id)
    return world.start(job, id)


def go_on(world, run):
    return world.client.run(run.job, run.id)


@pytest.fixture
def faults():
    """While this has an item, the tasks that look at it fail, and running them again replays."""
    return ["fault"]


def test_a_rewind_moves_the_thread_with_the_files_and_can_be_rewound(world, saver):
    run = finished(world, edit("abc"))
    start, end = after(run, "a"), after(run, "c")

    for to, names in [(start, "a"), (0, ""), (end, "abc"), (start, "a")]:
        run.handle.rewind(to)
        assert files(saver) == sorted(run.files()) == list(names)
        whole_history(saver)

    assert go_on(world, run) == files(saver) == list("abc")
    assert whole_history(saver) == [[-1, 0, 1, 2, 3]]
    second = after(run, "b")
    for to, names in [(end, "abc"), (second, "ab")]:
        run.handle.rewind(to)
        assert files(saver) == sorted(run.files()) == list(names)


def test_a_checkpoint_that_is_put_late_is_rewound_by_when_it_was_made(world, saver, monkeypatch):
    put = Saver.put

    def late(self, *arguments):
        wait_until(lambda: world.in_working_copies("c"), "the last node")
        return put(self, *arguments)

    monkeypatch.setattr(Saver, "put", late)
    run = finished(world, edit("abc"))

    run.handle.rewind(after(run, "b"))

    assert files(saver) == ["a", "b"]


def test_a_replay_starts_from_the_first_read_whatever_was_added_since(world, saver):
    desk(saver, "x").update_state(THREAD, {"files": ["before"]}, "x")
    run = finished(world, edit("ab"))
    desk(saver, "x").update_state(THREAD, {"files": ["after"]}, "x")
    assert files(saver) == ["before", "a", "b", "after"]

    run.handle.rewind(after(run, "a"))

    assert files(saver) == ["before", "a"]
    assert go_on(world, run) == files(saver) == ["before", "a", "b"]
    whole_history(saver)


def test_a_replay_that_adds_nothing_leaves_a_later_runs_turn_alone(world, saver, faults):
    @outlast.task
    def first():
        desk(Saver(), "a").invoke({"files": []}, THREAD)
        think("the rest")
        assert not faults

    with pytest.raises(Exception, match="fault"):
        world.client.run(first(), "first")
    finished(world, edit("b"))
    before = list(saver.list(THREAD))
    faults.clear()

    world.client.run(first(), "first")

    assert (files(saver), list(saver.list(THREAD))) == (["a", "b"], before)


def test_a_run_resumes_another_runs_interrupt_and_replays_that(world, saver):
    finished(world, ask(), "asked")
    run = finished(world, ask("fine"))
    answered, history = ["wrote a", "fine", "wrote b", "wrote c"], whole_history(saver)

    run.handle.rewind(after(run, "b"))

    assert go_on(world, run) == texts(values(saver)) == answered
    assert (whole_history(saver), sorted(run.files())) == (history, ["b", "c"])


def test_the_writes_of_parallel_def_nodes_stay_in_the_run(world, tmp_path):
    @outlast.task
    def both():
        builder = StateGraph(State).add_node("a", writer("a")).add_node("b", writer("b"))
        builder.add_edge(START, "a").add_edge(START, "b")
        graph = builder.compile(Saver(tmp_path / "unused"))
        graph.invoke({"files": []}, THREAD)
        return [task.result["files"] for task in [*graph.get_state_history(THREAD)][1].tasks]

    assert world.client.run(both()) == [["a"], ["b"]]
    assert not (tmp_path / "unused").exists()


def test_turns_that_are_each_inside_a_step_add_up_across_a_replay(world, saver, faults):
    @outlast.step
    def turn(name: str) -> list[str]:
        result = desk(Saver(), name).invoke({"files": []}, THREAD)
        assert name == "a" or not faults
        return result["files"]

    @outlast.task
    def chat():
        return [turn("a"), turn("b")]

    with pytest.raises(Exception, match="fault"):
        world.client.run(chat(), "run")
    faults.clear()

    assert world.client.run(chat(), "run") == [["a"], ["a", "b"]]
    assert files(saver) == ["a", "b"]
    assert whole_history(saver) == [[-1, 0, 1, 2, 3, 4]]


def test_a_thread_goes_on_through_continue_with_and_is_rewound_behind_it(world, saver):
    @outlast.task
    def chat(names: str):
        desk(Saver(), names[0]).invoke({"files": []}, THREAD)
        if names[1:]:
            outlast.sync.continue_with(chat(names[1:]))

    run = finished(world, chat("abc"))
    assert files(saver) == list("abc")

    run.handle.rewind(2)

    assert files(saver) == sorted(run.files()) == ["a"]


def test_a_fork_replays_from_the_same_start_and_its_writes_become_the_thread(world, saver):
    finished(world, edit("x"), "earlier")
    run = finished(world, edit("ab"))
    before = saver.get_tuple(THREAD)

    run.handle.fork(after(run, "a"), "fork")

    assert saver.get_tuple(THREAD) == before
    assert world.client.run(run.job, "fork") == files(saver) == list("xab")
    assert saver.get_tuple(THREAD).config != before.config
    assert whole_history(saver) == [[-1, 0, 1, 2, 3, 4, 5]]


def test_a_thread_is_not_deleted_under_an_unfinished_run(world, saver):
    run = finished(world, edit("ab", "exit"))
    run.handle.rewind(after(run, "b"))

    with pytest.raises(UsageError, match="outlast cancel run"):
        saver.delete_thread("thread")

    assert go_on(world, run) == files(saver) == ["a", "b"]
    saver.delete_thread("thread")
    assert saver.get_tuple(THREAD) is None


@pytest.mark.long
def test_the_functional_api_is_replayed_after_a_wait(world, saver):
    run = world.queue(sign())
    worker = world.serve(sign)
    [approval] = run.wait_for("waiting", worker).pending
    worker.kill()
    assert values(saver)["__previous__"] == ["a", "b"]

    run.handle.approve(approval.call)

    assert go_on(world, run) == values(saver)["__previous__"] == sorted(run.files()) == list("abc")
    assert whole_history(saver) == [[-1, 0, 1, 2]]


def test_async_branches_and_subgraphs_are_replayed_into_one_history(world, saver):
    ran = []

    @outlast.step(workspace=True)
    async def touch(name: str) -> str:
        ran.append(name)
        (outlast.workspace() / name).touch()
        return name

    def node(name):
        async def run(_):
            return {"files": [await touch(name)]}

        return run

    @outlast.task
    async def branches():
        builder = StateGraph(State).add_node("last", node("e"))
        for names in ("ab", "cd"):
            builder.add_node(names, chain(**{n: node(n) for n in names})).add_edge(START, names)
        builder.add_edge(["ab", "cd"], "last")
        return (await builder.compile(Saver()).ainvoke({"files": []}, THREAD))["files"]

    run = finished(world, branches())
    history = whole_history(saver)
    run.handle.rewind(max(after(run, "a"), after(run, "c")))
    assert files(saver) == []

    assert go_on(world, run) == files(saver) == list("abcde")
    assert (whole_history(saver), ran.count("a"), ran.count("c")) == (history, 1, 1)
