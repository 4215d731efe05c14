"""A branch never gets another's result, whatever order the branches start or finish in."""

import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

import pytest
from pydantic import SecretStr

import outlast
from tests.support import set_order

USERS = ["ann", "bob", "cy", "di"]

pytestmark = pytest.mark.usefixtures("impatient")


@pytest.fixture
def order_sets(monkeypatch):
    return partial(set_order.use, assign=partial(monkeypatch.setattr, raising=False))


@pytest.fixture
def crash(here, order_sets):
    """Runs a job to its crash, and has asyncio's sets in the opposite order from then on."""

    def crash(job):
        order_sets("forwards")
        here.run_to_crash(job)
        order_sets("backwards")

    return crash


class Accounts:
    """Gives each equal call another number, and notes every number that each user was given."""

    def __init__(self, mark=outlast.step):
        self.opened, self.given, self.answers = [], {}, None
        self._open = mark(self._next_number, name="open_account")

    async def _next_number(self):
        if len(self.opened) == self.answers:
            await asyncio.Event().wait()
        self.opened.append(len(self.opened))
        return self.opened[-1]

    async def open_for(self, user):
        number = await self._open()
        self.given.setdefault(str(user), set()).add(number)
        return str(user)

    def check(self):
        """Each user had one number in all executions, and nobody else had it."""
        assert sorted(map(sorted, self.given.values())) == [[number] for number in self.opened]


class Opaque:
    """Not data, and no two executions have the same one."""

    def __init__(self, name):
        self.name = lambda: name

    def __str__(self):
        return self.name()


def resume_or_park(here, job):
    """Whether the run finished. If it did not, it has parked and named the cure."""
    try:
        here.run(job)
    except outlast.RunParked as parked:
        message = str(parked)
    else:
        return True
    assert here.state().reason == "diverged"
    assert "outlast.as_completed" in message
    return False


@pytest.mark.parametrize("mark", [outlast.step, outlast.effect])
@pytest.mark.parametrize(
    "wrap",
    [lambda branch: branch, partial(asyncio.wait_for, timeout=600)],
    ids=["bare", "wait_for"],
)
def test_asyncios_as_completed_gives_each_branch_its_own_result(here, crash, mark, wrap):
    accounts = Accounts(mark)

    @outlast.task
    async def task():
        for branch in asyncio.as_completed([wrap(accounts.open_for(user)) for user in USERS]):
            await branch
        here.crash_once()

    crash(task())
    here.run(task())
    accounts.check()
    assert len(accounts.opened) == len(USERS)


def test_a_branch_with_no_record_does_not_take_the_record_of_another(here, crash):
    accounts = Accounts()

    @outlast.task
    async def task():
        branches = [accounts.open_for(user) for user in USERS]
        for count, branch in enumerate(asyncio.as_completed(branches), 1):
            await branch
            if count == 2:
                here.crash_once()

    accounts.answers = 2
    crash(task())
    accounts.answers = None
    here.run(task())
    accounts.check()
    assert len(accounts.opened) == len(USERS)


def test_branches_that_differ_only_in_opaque_objects_resume_rightly_or_park(here, crash):
    accounts = Accounts()

    @outlast.task
    async def task():
        for branch in asyncio.as_completed([accounts.open_for(Opaque(user)) for user in USERS]):
            await branch
        here.crash_once()

    crash(task())
    resume_or_park(here, task())
    accounts.check()


def limited(here, accounts, as_completed, calls):
    """A task that lets two branches work at a time, and crashes when two have finished."""
    verify = outlast.step(partial(asyncio.sleep, 0), name="verify")

    async def sign_up(gate, user):
        async with gate:
            if calls == "distinct":
                await verify(user)
            return await accounts.open_for(user)

    @outlast.task
    async def task():
        gate, finished = asyncio.Semaphore(2), []
        for branch in as_completed([sign_up(gate, f"user {number}") for number in range(8)]):
            finished.append(await branch)
            if len(finished) == 2:
                here.crash_once()
        return finished

    return task()


@pytest.mark.parametrize("calls", ["equal", "distinct"])
def test_asyncios_as_completed_with_a_semaphore_resumes_rightly_or_parks(here, crash, calls):
    accounts = Accounts()
    job = limited(here, accounts, asyncio.as_completed, calls)

    accounts.answers = 2
    crash(job)
    accounts.answers = None
    finished = resume_or_park(here, job)
    accounts.check()
    assert len(accounts.given) == (8 if finished else 2)


@pytest.mark.parametrize("how", ["in turn", "gathered"])
def test_the_sets_from_asyncios_wait_have_the_same_order_on_replay(here, how):
    accounts, verify = Accounts(), outlast.step(partial(asyncio.sleep, 0), name="verify")
    kept = []

    @outlast.task
    async def task():
        # Kept, so that no task of the replay has the place in memory of one before it.
        kept.extend(tasks := [asyncio.create_task(verify(user)) for user in range(30)])
        done, _ = await asyncio.wait(tasks)
        if how == "gathered":
            await asyncio.gather(*(accounts.open_for(verified.result()) for verified in done))
        else:
            for verified in done:
                await accounts.open_for(verified.result())
        here.crash_once()

    here.run_to_crash(task())
    here.run(task())
    accounts.check()


@pytest.mark.parametrize("calls", ["equal", "distinct"])
def test_as_completed_resumes_with_a_semaphore(here, crash, calls):
    accounts = Accounts()
    job = limited(here, accounts, outlast.as_completed, calls)

    accounts.answers = 2
    crash(job)
    accounts.answers, first_two = None, list(accounts.given)
    finished = here.run(job)
    accounts.check()
    assert (finished[:2], len(set(finished))) == (first_two, 8)


def test_as_completed_gives_results_in_the_order_that_they_first_came(here, crash):
    seen, turns = [], {user: asyncio.Event() for user in USERS}

    @outlast.step
    async def verify(user, after):
        if after:
            await turns[after].wait()
        if user == "di":
            raise ValueError(user)
        return user

    @outlast.task
    async def task():
        waits_for = {"ann": "di", "bob": "ann", "cy": None, "di": "cy"}
        for branch in outlast.as_completed(itertools.starmap(verify, waits_for.items())):
            try:
                seen.append(await branch)
            except ValueError as error:
                seen.append(str(error))
            turns[seen[-1]].set()
        here.crash_once()

    crash(task())
    here.run(task())
    assert seen == ["cy", "di", "ann", "bob"] * 2


def test_as_completed_raises_when_its_time_is_up(here):
    @outlast.task
    async def task():
        never = asyncio.create_task(outlast.receive("never"))
        with pytest.raises(TimeoutError):
            await next(iter(outlast.as_completed([never], timeout=0.05)))
        return never.cancel()

    assert here.run(task()) is True


def test_wait_tasks_gives_lists_in_the_order_given_and_resumes_with_a_semaphore(here, crash):
    accounts, verify = Accounts(), outlast.step(partial(asyncio.sleep, 0), name="verify")

    async def verify_in_turn(gate, user):
        async with gate:
            return await verify(user)

    @outlast.task
    async def task():
        gate = asyncio.Semaphore(2)
        tasks = [asyncio.create_task(verify_in_turn(gate, user)) for user in USERS]
        done, pending = await outlast.wait_tasks(tasks[::-1])
        assert (done, pending) == (tasks[::-1], [])
        for verified in done:
            await accounts.open_for(verified.result())
        here.crash_once()

    crash(task())
    here.run(task())
    accounts.check()
    assert len(accounts.opened) == len(USERS)


@pytest.mark.parametrize(
    ("options", "finished"),
    [
        ({"return_when": asyncio.FIRST_COMPLETED}, [3]),
        ({"return_when": asyncio.FIRST_EXCEPTION}, [1, 3]),
    ],
    ids=["first completed", "first exception"],
)
def test_wait_tasks_returns_early_with_the_same_tasks_on_replay(here, crash, options, finished):
    seen, verify = [], outlast.step(partial(asyncio.sleep, 0), name="verify")

    async def fail_second():
        await verify("later")
        await verify("later")
        raise ValueError

    @outlast.task
    async def task():
        branches = outlast.receive("a"), fail_second(), outlast.receive("b"), verify("at once")
        tasks = [asyncio.create_task(branch) for branch in branches]
        done, pending = await outlast.wait_tasks(tasks, **options)
        seen.append([[tasks.index(task) for task in part] for part in (done, pending)])
        await asyncio.gather(tasks[1], return_exceptions=True)
        here.crash_once()

    crash(task())
    here.run(task())
    assert seen == [[finished, [index for index in range(4) if index not in finished]]] * 2


def test_wait_tasks_leaves_tasks_running_when_its_time_is_up(here):
    @outlast.task
    async def task():
        never = [asyncio.create_task(outlast.receive(name)) for name in "ab"]
        assert await outlast.wait_tasks(never, timeout=0.05) == ([], never)
        return [task.cancel() for task in never]

    assert here.run(task()) == [True, True]


@pytest.mark.parametrize("again", ["crash", "retry"])
@pytest.mark.parametrize("inside", ["a step", "a step in a step", "an effect"])
@pytest.mark.parametrize("mark", [outlast.step, outlast.effect])
def test_branches_inside_a_call_keep_the_results_of_their_equal_calls(here, mark, inside, again):
    accounts, bob_has_one = Accounts(mark), asyncio.Event()
    troubles = [MemoryError() if again == "crash" else ConnectionError()]

    @outlast.step
    async def verify(user):
        if user == "ann":
            await bob_has_one.wait()

    async def sign_up(user):
        await verify(user)
        await accounts.open_for(user)
        bob_has_one.set()

    async def sign_up_both():
        await asyncio.gather(sign_up("ann"), sign_up("bob"))
        if troubles:
            raise troubles.pop()

    outer = partial(outlast.effect, idempotent=True) if inside == "an effect" else outlast.step
    body = (
        outlast.step(sign_up_both, name="middle") if inside == "a step in a step" else sign_up_both
    )
    task = outlast.task(outer(body, name="outer", retry=outlast.Retry(delay=0)))

    if again == "crash":
        here.run_to_crash(task())
    here.run(task())
    assert accounts.given == {"bob": {0}, "ann": {1}}


@pytest.mark.parametrize("differ_by", ["objects", "data, beside a clock"])
def test_equal_calls_after_each_branchs_first_record_go_by_their_order(here, crash, differ_by):
    accounts, verify = Accounts(), outlast.step(partial(asyncio.sleep, 0), name="verify")

    @outlast.task
    async def task():
        began = time.time()

        async def one(user):
            await verify(str(user))
            return await accounts.open_for(user), began

        users = map(Opaque, USERS) if differ_by == "objects" else USERS
        for branch in asyncio.as_completed([one(user) for user in users]):
            await branch
        here.crash_once()

    crash(task())
    here.run(task())
    accounts.check()


def test_rounds_of_as_completed_with_new_objects_resume(here, crash):
    accounts, clients = Accounts(), []

    async def one(client, turn, user):
        await accounts.open_for(f"{turn}{user}")

    @outlast.task
    async def task():
        for turn in range(2):
            clients.append(object())
            for branch in asyncio.as_completed([one(clients[-1], turn, user) for user in USERS]):
                await branch
        here.crash_once()

    crash(task())
    here.run(task())
    accounts.check()


def test_branches_that_differ_only_in_a_secret_do_not_swap_results(here, crash):
    accounts = Accounts()

    async def one(key):
        await accounts.open_for(key.get_secret_value())

    @outlast.task
    async def task():
        for branch in asyncio.as_completed([one(SecretStr(user)) for user in USERS]):
            await branch
        here.crash_once()

    crash(task())
    assert not resume_or_park(here, task())
    accounts.check()


def test_a_branchs_own_equal_calls_keep_their_order_whichever_ends_first(here, crash):
    delays, given = iter([0.05, 0]), []

    @outlast.step
    async def draw():
        await asyncio.sleep(delay := next(delays))
        return delay

    async def both():
        given.append(await asyncio.gather(draw(), draw()))

    @outlast.task
    async def task():
        await next(iter(asyncio.as_completed([both()])))
        here.crash_once()

    crash(task())
    here.run(task())
    assert given == [[0.05, 0]] * 2


def test_as_completed_works_under_the_applications_task_factory(here):
    accounts = Accounts()

    @outlast.task
    async def task():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(lambda loop, coro, **more: asyncio.Task(coro, loop=loop, **more))
        return sorted([await one for one in asyncio.as_completed(map(accounts.open_for, USERS))])

    assert here.run(task()) == USERS


def test_calls_on_two_loops_inside_one_step_do_not_wait_for_each_other(here):
    nap = outlast.step(asyncio.sleep, name="nap")

    async def through_a_blocking_wrapper():
        await asyncio.sleep(0)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(copy_context().run, asyncio.run, nap(0.05, "second")).result()

    @outlast.step
    async def outer():
        return await asyncio.gather(nap(0, "first"), through_a_blocking_wrapper())

    assert here.run(outlast.task(outer)()) == ["first", "second"]
