import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pytest

import outlast

QUICKLY = outlast.Retry(attempts=3, delay=0)


class Bank:
    """Each payment does what the script says next: it lands, or not, and may then raise."""

    def __init__(self):
        self.keys, self.landed, self.script = [], [], []

    async def pay(self, amount: int) -> str:
        self.keys.append(outlast.idempotency_key())
        lands, then = self.script.pop(0) if self.script else (True, None)
        if lands:
            self.landed.append(amount)
        if then == "hang":
            await asyncio.Event().wait()
        if then:
            raise then
        return "paid"

    async def find(self, amount):
        assert outlast.idempotency_key() == self.keys[-1]
        if amount in self.landed:
            return "found"
        raise outlast.NotDone

    def effect(self, **options):
        return outlast.effect(self.pay, name="pay", **options)


@pytest.fixture
def bank():
    return Bank()


def paying(pay, amount=5):
    @outlast.task(name="task")
    async def task():
        return await pay(amount)

    return task()


def test_a_plain_effect_that_raises_is_not_retried(here, bank):
    bank.script = [(True, ConnectionError())]
    with pytest.raises(ConnectionError):
        here.run(paying(bank.effect(retry=QUICKLY)))
    assert here.run_to_park(paying(bank.effect(retry=QUICKLY))).reason == "in_doubt"
    assert bank.landed == [5]


@pytest.mark.parametrize("inside_a_step", [False, True])
def test_a_run_that_a_doubt_has_failed_offers_to_resolve_it(here, bank, inside_a_step):
    bank.script = [(True, "hang")]
    pay = bank.effect(in_doubt="raise", timeout=0.2)

    @outlast.step
    async def checkout(amount):
        return await pay(amount)

    job = paying(checkout if inside_a_step else pay)
    with pytest.raises(outlast.InDoubt):
        here.run(job)
    [effect] = here.state().effects
    assert here.state().next.startswith(f"outlast resolve r {effect.call} ")

    here.do("resolve", effect.call, done="paid")

    assert "resolve" not in here.state().next
    assert here.run(job) == "paid"
    assert bank.landed == [5]


@pytest.mark.parametrize(
    ("options", "error"), [({}, outlast.NotDone()), ({"idempotent": True}, ConnectionError())]
)
def test_a_safe_retry_has_the_same_key(here, bank, options, error):
    bank.script = [(False, error)] * 2
    assert here.run(paying(bank.effect(retry=QUICKLY, **options))) == "paid"
    assert bank.keys == [bank.keys[0]] * 3


@pytest.mark.parametrize("trouble", [ConnectionError(), "hang"])
@pytest.mark.parametrize(("lands", "result"), [(True, "found"), (False, "paid")])
def test_reconcile_is_asked_before_another_attempt(here, bank, trouble, lands, result):
    bank.script = [(lands, trouble)]
    pay = bank.effect(reconcile=bank.find, retry=QUICKLY, timeout=0.2)
    assert here.run(paying(pay)) == result
    assert bank.landed == [5]


def test_a_reconcile_that_cannot_tell_parks_the_run(here, bank):
    def unreachable(amount):
        raise ConnectionError

    bank.script = [(True, ConnectionError())]
    assert here.run_to_park(paying(bank.effect(reconcile=unreachable))).reason == "in_doubt"
    assert here.run(paying(bank.effect(reconcile=bank.find))) == "found"
    assert bank.landed == [5]


def test_steps_inside_reconcile_look_afresh_each_time(here, bank):
    look = outlast.step(lambda: list(bank.landed), name="look")

    def find(amount):
        if not look():
            raise outlast.NotDone
        return "found"

    bank.script = [(False, ConnectionError()), (True, ConnectionError())]
    assert here.run(paying(bank.effect(reconcile=find, retry=QUICKLY))) == "found"
    assert bank.landed == [5]


def test_an_idempotent_effect_that_always_times_out_parks(here, bank):
    bank.script = [(False, "hang")] * 10
    assert here.run_to_park(paying(bank.effect(idempotent=True, timeout=0.02))).reason == "in_doubt"
    assert bank.keys == [bank.keys[0]] * 3


@pytest.mark.parametrize(
    ("verdict", "outcome", "sent"),
    [({"done": "by hand"}, "by hand", 1), ({"retry": True}, "paid", 2), ({"fail": True}, "no", 1)],
)
def test_a_person_settles_an_effect_in_doubt(here, bank, verdict, outcome, sent):
    bank.script = [(False, "hang")]
    pay = bank.effect(timeout=0.02)

    @outlast.task
    async def task():
        with suppress(outlast.NotDone):
            return await pay(5)
        return "no"

    state = here.run_to_park(task())
    [pending], [entry] = state.pending, state.effects
    assert (pending.status, entry.status, entry.arguments) == (
        "in_doubt",
        "in_doubt",
        {"amount": 5},
    )
    assert state.next.startswith(f"outlast resolve r {pending.call}")
    assert "--retry" not in state.next

    here.do("resolve", pending.call, **verdict)
    assert here.state().status == "queued"
    assert here.run(task()) == outcome
    assert bank.keys == [entry.key] * sent


def test_a_resolved_result_of_the_wrong_type_is_refused(here, bank):
    bank.script = [(True, "hang")]
    job = paying(bank.effect(timeout=0.02))
    call = here.run_to_park(job).pending[0].call
    with pytest.raises(outlast.UsageError, match="This needs text"):
        here.do("resolve", call, done={"not": "text"})
    here.run_to_park(job)
    here.do("resolve", call, done="text")
    assert here.run(job) == "text"
    assert bank.landed == [5]


def test_asking_again_after_a_lost_reply_does_not_pay_twice(here, bank):
    bank.script = [(True, ConnectionError())]
    pay = bank.effect(in_doubt="raise")

    @outlast.task
    async def task():
        with pytest.raises(ConnectionError):
            await pay(5)
        with pytest.raises(outlast.InDoubt):
            await pay(5)
        await pay(6)

    here.run(task())
    assert bank.landed == [5, 6]


def test_an_equal_call_beside_or_after_a_successful_one_is_a_new_effect(here, bank):
    pay = bank.effect()

    @outlast.task
    async def task():
        await asyncio.gather(pay(5), pay(5))
        await pay(5)

    here.run(task())
    assert len(set(bank.keys)) == len(bank.landed) == 3


def test_an_effect_inside_a_failed_step_is_taken_over(here, bank):
    pay = bank.effect()

    @outlast.step
    async def checkout(fails):
        receipt = await pay(5)
        if fails:
            raise ValueError
        return receipt

    @outlast.task
    async def task():
        with suppress(ValueError):
            await checkout(True)
        return await checkout(False)

    assert here.run(task()) == "paid"
    assert bank.landed == [5]


def test_a_cancellation_waits_for_the_effect_which_is_then_not_repeated(here):
    order = []

    @outlast.effect
    async def send():
        await asyncio.sleep(0.2)
        order.append("sent")
        return "receipt"

    @outlast.task
    async def task():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(send(), 0.1)
        order.append("cancelled")
        return await send()

    assert here.run(task()) == "receipt"
    assert order == ["sent", "cancelled"]


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("inside_a_step", [False, True])
def test_a_changed_effect_is_held_back(here, bank, inside_a_step):
    amounts, pay = iter([5, 6]), bank.effect()

    async def checkout(amount):
        return await pay(amount)

    @outlast.task
    async def task():
        amount = next(amounts)
        await (outlast.step(checkout, name=f"v{amount}") if inside_a_step else checkout)(amount)
        here.crash_once()

    here.run_to_crash(task())
    assert here.run_to_park(task()).reason == "diverged"
    assert bank.landed == [5]


def test_an_effect_whose_result_cannot_be_stored_never_runs_again(here):
    sent = []

    @outlast.effect(idempotent=True, retry=QUICKLY)
    def send():
        sent.append(1)
        return object()

    task = outlast.task(lambda: send())
    with pytest.raises(outlast.OutlastError, match="cannot be stored"):
        here.run(task())
    assert "--done" in here.run_to_park(task()).next
    assert sent == [1]


def test_a_finally_block_fires_no_effect_when_the_run_parks(here, bank):
    bank.script = [(False, "hang")]
    pay = bank.effect(timeout=0.02)

    @outlast.task
    async def task():
        try:
            await pay(5)
        finally:
            await pay(6)

    here.run_to_park(task())
    assert len(bank.keys) == 1


def test_a_run_parks_only_once_its_other_calls_have_committed(here, bank):
    bank.script = [(False, "hang")]
    pay = bank.effect(timeout=0.02)

    @outlast.step
    async def slow():
        await asyncio.sleep(0.2)

    @outlast.task
    async def task():
        await asyncio.gather(outlast.step(paying(pay)._task.fn)(), slow())

    assert [output.name for output in here.run_to_park(task()).outputs] == [slow.__qualname__]


def test_an_effect_raises_where_there_is_no_run(here):
    send = outlast.effect(lambda: pytest.fail("it ran"), name="send")

    @outlast.task
    def task():
        with ThreadPoolExecutor() as pool:
            pool.submit(send).result()

    with pytest.raises(outlast.OutlastError, match="outside a run"):
        here.run(task())


@pytest.mark.parametrize("crashes", [True, False])
def test_a_step_that_asked_again_does_not_pay_again_when_it_reruns(here, bank, crashes):
    bank.script = [(True, ConnectionError())]
    pay, troubles = bank.effect(idempotent=True), [MemoryError() if crashes else ValueError()]

    @outlast.step(retry=QUICKLY)
    async def checkout():
        with suppress(ConnectionError):
            await pay(5)
        await pay(5)
        if troubles:
            raise troubles.pop()

    if crashes:
        here.run_to_crash(outlast.task(checkout)())
    here.run(outlast.task(checkout)())
    assert bank.keys == [bank.keys[0]] * 2


def test_an_inner_effect_that_was_replaced_by_a_fallback_is_not_tried_again(here, bank):
    bank.script = [(False, outlast.NotDone())]
    pay = bank.effect()

    @outlast.step
    async def checkout():
        try:
            await pay(5)
        except outlast.NotDone:
            await pay(6)
        here.crash_once()

    here.run_to_crash(outlast.task(checkout)())
    here.run(outlast.task(checkout)())
    assert bank.landed == [6]


def test_the_inner_failure_that_ended_an_attempt_is_rerun_despite_its_clean_up(here, bank):
    bank.script = [(False, outlast.NotDone())]
    pay = bank.effect()

    @outlast.step(retry=QUICKLY)
    async def checkout():
        try:
            await pay(5)
        finally:
            await pay(0)

    here.run(outlast.task(checkout)())
    assert bank.landed == [0, 5]


def test_an_inner_effects_not_done_does_not_speak_for_the_outer_one(here, bank):
    @outlast.effect
    async def receipt():
        raise outlast.NotDone

    @outlast.effect(retry=QUICKLY)
    async def pay(amount):
        await bank.pay(amount)
        await receipt()

    with pytest.raises(outlast.NotDone):
        here.run(paying(pay))
    assert bank.landed == [5]


def test_reconcile_waits_for_a_thread_that_a_timed_out_body_left_behind(here, bank):
    @outlast.effect(reconcile=bank.find, timeout=0.05)
    async def pay(amount):
        bank.keys.append(outlast.idempotency_key())
        await asyncio.to_thread(lambda: (time.sleep(0.3), bank.landed.append(amount)))

    assert here.run(paying(pay)) == "found"
    assert bank.landed == [5]


@dataclass
class Charge:
    order: str


@dataclass
class Refund:
    order: str


def test_effects_that_differ_in_a_bound_argument_or_a_class_share_no_entry(here):
    keys = []

    def post(*what):
        keys.append(outlast.idempotency_key())
        raise ConnectionError

    @outlast.task
    def task():
        for bound, given in [("ann", 5), ("bob", 5), ("", Charge("A")), ("", Refund("A"))]:
            with suppress(ConnectionError):
                outlast.effect(partial(post, bound), idempotent=True)(given)

    here.run(task())
    assert len(set(keys)) == 4


def test_a_run_is_not_done_while_an_effect_that_it_left_behind_is_in_doubt(here, bank):
    bank.script = [(True, "hang")]
    pay = bank.effect(timeout=0.2)

    @outlast.step
    async def bad():
        raise ValueError

    @outlast.task
    async def task():
        with suppress(ValueError):
            await asyncio.gather(pay(5), bad())

    assert here.run_to_park(task()).reason == "in_doubt"


def test_the_end_of_a_tasks_own_event_loop_does_not_cut_off_an_effect(here):
    sent = []

    @outlast.effect
    async def send():
        await asyncio.sleep(0.2)
        sent.append(1)

    @outlast.step
    async def bad():
        raise ValueError

    async def both():
        await asyncio.gather(send(), bad())

    with pytest.raises(ValueError, match=r"^$"):
        here.run(outlast.task(lambda: asyncio.run(both()))())
    assert sent == [1]
