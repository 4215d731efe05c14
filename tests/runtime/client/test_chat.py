"""What a chat's client needs: a place in the log, void tokens, and earlier generations."""

import asyncio
import contextvars

import pytest

import outlast


def test_a_signals_position_comes_just_before_its_reply_even_when_it_is_repeated(fleet):
    @outlast.task
    async def chat():
        while True:
            outlast.emit("said", await outlast.receive("message"))

    run = fleet.start(chat())
    for word in "one", "two":
        seq = fleet.until(run, "waiting").seq
        assert seq == [*run.log()][-1].seq
        assert run.signal("message", word, key=word) == seq
        fleet.until(run, lambda state, word=word: state.values.get("said") == word)
    fleet.until(run, "waiting")

    after = run.signal("message", "two", key="two")
    assert [line.value for line in run.log(after) if line.name == "said"] == ["two"]


def test_the_tokens_of_a_failed_or_crashed_attempt_are_void(here):
    tries = []

    async def committed(tokens):
        while len(await asyncio.to_thread(logged)) < tokens:
            await asyncio.sleep(0.01)

    def logged():
        return contextvars.Context().run(here.events, "token")  # As a client outside the run.

    @outlast.step(retry=outlast.Retry(attempts=2))
    async def reply():
        tries.append(len(tries))
        outlast.emit("token", f"try {len(tries)}")
        await committed(len(tries))
        if len(tries) == 1:
            raise ConnectionError
        here.crash_once()

    @outlast.task
    async def task():
        await reply()

    here.run_to_crash(task())
    here.run(task())

    shown = {}
    for line in here.do("log"):
        if line.name == "token":
            shown.setdefault(line.call, []).append(line.value)
        else:
            for call in line.value.get("void", ()):
                shown.pop(call, None)
    assert here.events("token") == ["try 1", "try 2", "try 3"]
    assert [*shown.values()] == [["try 3"]]


def test_an_earlier_generation_is_found_by_its_number(fleet):
    @outlast.effect
    async def pay(n: int) -> None: ...

    @outlast.task
    async def task(n: int):
        await pay(n)
        if n < 2:
            await outlast.continue_with(task(n + 1))

    run = fleet.start(task(0))
    assert fleet.until(run, "done").generation == 2
    for n in range(3):
        assert [effect.arguments for effect in run.state(generation=n).effects] == [{"n": n}]
    with pytest.raises(outlast.UsageError, match="has generations 0 to 2"):
        run.conversation(generation=3)
