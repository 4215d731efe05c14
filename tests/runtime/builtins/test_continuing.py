import asyncio

import pytest

import outlast

pytestmark = pytest.mark.stores


@outlast.step(workspace=True)
def append(text):
    outlast.spend(calls=1)
    with (outlast.workspace() / "log").open("a") as file:
        file.write(text)
    return (outlast.workspace() / "log").read_text()


@outlast.task
async def finish(text: str) -> str:
    return append(text)


@pytest.fixture
def keys():
    return []


@pytest.fixture
def counter(keys):
    page = outlast.effect(lambda: keys.append(outlast.idempotency_key()), name="page")

    @outlast.task(name="counter")
    async def counter(turn: int):
        page()
        append(await outlast.receive("letter"))
        outlast.emit("turn", turn)
        await outlast.continue_with(counter(turn + 1) if turn < 2 else finish("!"))

    return counter


def test_files_signals_spending_and_the_log_carry_over_and_calls_do_not(here, counter, keys):
    with outlast.sync.connect(here.store) as client:
        run = client.start(counter(0), id="r")
        for letter in "abc":
            run.signal("letter", letter, key=letter)
    assert here.run(counter(0)) == here.run(counter(0)) == "abc!"

    state = here.state()
    assert (state.task, state.input, len(state.outputs)) == ("finish", {"text": "!"}, 1)
    assert (state.budget.spent, state.values, state.effects) == ({"calls": 4}, {"turn": 2}, [])
    assert here.events("turn") == [0, 1, 2]
    assert len(set(keys)) == 3


@pytest.mark.long
def test_a_rewind_may_go_behind_it(here, counter, keys):
    with outlast.sync.connect(here.store) as client:
        run = client.start(counter(0), id="r")
        for letter in "abc":
            run.signal("letter", letter)
    here.run(counter(0))
    assert len(here.do("rewind", 9).effects) == 0
    assert (here.state().task, here.state().input) == ("counter", {"turn": 2})
    assert here.run(counter(0)) == "abc!"
    assert len(keys) == 3


def test_a_backlog_of_signals_survives_a_fork_gc_and_an_archive(here, counter, tmp_path):
    with outlast.sync.connect(here.store) as client:
        run = client.start(counter(0), id="r")
        for letter in "abc":
            run.signal("letter", letter)
        client.run(counter(0), "r")
        continued = (line.value for line in run.log() if line.name == "checkpoint")
        checkpoint = next(line["checkpoint"] for line in continued if line["kind"] == "continued")
        fork = run.fork(checkpoint, "fork")
        run.rm()
        client.gc(keep=100)
        fork.export(tmp_path / "archive")
        fork.rm()
        client.import_(tmp_path / "archive")
    assert here.run(counter(0), "fork") == "abc!"


def test_a_signal_that_was_put_back_is_carried_without_the_one_received_after_it(fleet):
    @outlast.task
    async def task(generation=0):
        if generation == 0:
            first, second = (asyncio.create_task(outlast.receive("word")) for _ in range(2))
            await asyncio.sleep(0)
            first.cancel()
            await second
        elif generation == 1:
            await outlast.receive("go")
        else:
            return [await outlast.receive("word"), await outlast.receive("word")]
        return await outlast.continue_with(task(generation + 1))

    run = fleet.queue(task())
    run.signal("word", 1)
    run.signal("word", 2)
    fleet.work(task)
    fleet.until(run, "waiting")
    run.signal("word", 3)
    run.signal("go")
    assert run.result() == [1, 3]
