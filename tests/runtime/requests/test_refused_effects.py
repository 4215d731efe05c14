"""An effect that was refused at one attempt, and happened at another."""

import asyncio
from contextlib import suppress

import pytest

import outlast
from outlast import sync


@pytest.mark.parametrize("verb", ["rewind", "fork"])
def test_the_attempt_that_happened_answers_the_call_and_not_an_older_refusal(here, verb):
    attempts = []

    @outlast.effect
    def pay() -> str:
        attempts.append("paid" if attempts else "refused")
        if attempts == ["refused"]:
            raise outlast.NotDone
        return "receipt"

    @outlast.task
    def order(is_first: bool):
        if is_first:
            sync.continue_with(order(False))
        here.crash_once(bool(attempts))  # The next worker reads only this generation.
        outlast.effect(lambda: None, name="inherited")()  # So a rewind reads every generation.
        with suppress(outlast.NotDone):
            return pay()

    here.run_to_crash(order(True))
    assert here.run(order(True)) is None
    here.do("rewind", 0)
    here.run_to_crash(order(True))
    assert here.run(order(True)) == "receipt"

    lines = here.events("checkpoint")
    continued = [line["checkpoint"] for line in lines if line["kind"] == "continued"]
    id = "copy" if verb == "fork" else "r"
    here.do(verb, continued[-1], *([id] if verb == "fork" else []))
    assert (here.run(order(True), id), attempts) == ("receipt", ["refused", "paid"])


def test_a_refused_retry_does_not_hide_an_attempt_that_may_have_happened(here):
    keys = []

    @outlast.effect(idempotent=True, retry=outlast.Retry(on=TimeoutError, delay=0))
    def pay() -> None:
        keys.append(outlast.idempotency_key())
        if len(keys) < 3:
            raise TimeoutError if len(keys) == 1 else outlast.NotDone

    @outlast.task
    def child():
        with suppress(outlast.NotDone):
            pay()

    @outlast.task
    def parent():
        sync.spawn(child(), id="child").result()

    here.run(parent())
    assert [effect.status for effect in here.do("rewind", 0, dry_run=True).effects] == ["failed"]

    here.do("fork", 0, "copy")
    here.run(parent(), "copy")
    assert keys == [keys[0]] * 3


def test_a_preview_lists_an_open_effect_that_a_later_branch_has_sent(here):
    attempts = []

    @outlast.effect(retry=outlast.Retry(on=outlast.NotDone, delay=3600))
    async def pay() -> None:
        attempts.append("paid" if attempts else "refused")
        if attempts == ["refused"]:
            raise outlast.NotDone

    @outlast.step
    async def await_refusal() -> None:
        while not attempts:
            await asyncio.sleep(0.01)

    @outlast.task
    async def order():
        paying = asyncio.create_task(pay())
        await await_refusal()
        here.crash_once()
        await paying

    here.run_to_crash(order())
    here.do("rewind", 0)
    here.run(order())

    [effect] = here.do("rewind", 1, dry_run=True).effects
    assert (effect.status, attempts) == ("done", ["refused", "paid"])
