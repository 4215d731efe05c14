"""Random concurrent programs, stopped at random and replayed, take the same path again."""

import asyncio
import random

import pytest

import outlast
from outlast.runtime.calls.current import current_frame

pytestmark = pytest.mark.long


def generate(rng, depth, names):
    kinds = ["step", "step", "failing", "effect", "blocking", "yield"]
    if depth:
        kinds += ["sequence", "gather", "group", "race", "as_completed", "nested"] * 3
    kind = rng.choice(kinds)
    children = []
    if kind not in ("step", "failing", "effect", "blocking", "yield"):
        children = [generate(rng, depth - 1, names) for _ in range(rng.randint(2, 3))]
    return kind, next(names), rng.randint(0, 5), children


class Program:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        names = iter(range(10_000))
        self.tree = ("sequence", -1, 0, [generate(self.rng, 3, names) for _ in range(2)])
        self.path, self.returned = [], set()
        self.repeated = []
        self.bodies_until_crash = None
        self.step = outlast.step(self.work, name="step")
        self.effect = outlast.effect(self.work, name="effect", idempotent=True)
        self.blocking = outlast.step(lambda name, seen: name, name="blocking")
        self.nested = outlast.step(self.two_steps, name="nested")

    async def work(self, name: int, seen: int, fails: bool = False) -> int:
        if name in self.returned:
            self.repeated.append(name)
        # Drawn afresh each time, so that only the journal can make two executions agree.
        await asyncio.sleep(self.rng.choice([0, 0, 0.0005, 0.002]))
        if self.bodies_until_crash is not None:
            self.bodies_until_crash -= 1
            if self.bodies_until_crash < 0:
                raise MemoryError
        if fails:
            raise ValueError(name)
        return name

    async def two_steps(self, name: int, seen: int) -> list[int]:
        return await asyncio.gather(self.step(-name - 10, 0), self.step(-name - 10, 1))

    async def run(self, node):
        kind, name, turns, children = node
        try:
            await getattr(self, f"_{kind}")(name, turns, children)
        except asyncio.CancelledError:
            self.note(name, "cancelled")
            raise
        except Exception:
            self.note(name, "failed")
            if turns % 2:
                raise
        else:
            self.note(name, "ok")

    def note(self, name, how):
        if not current_frame().execution.ending:
            self.path.append((name, how))
            if how == "ok":
                self.returned.add(name)

    async def _step(self, name, turns, children):
        await self.step(name, len(self.path))

    async def _failing(self, name, turns, children):
        await self.step(name, len(self.path), fails=True)

    async def _effect(self, name, turns, children):
        await self.effect(name, len(self.path))

    async def _blocking(self, name, turns, children):
        self.blocking(name, len(self.path))

    async def _nested(self, name, turns, children):
        await self.nested(name, len(self.path))

    async def _yield(self, name, turns, children):
        for _ in range(turns):
            await asyncio.sleep(0)

    async def _sequence(self, name, turns, children):
        for child in children:
            await self.run(child)

    async def _gather(self, name, turns, children):
        await asyncio.gather(*map(self.run, children), return_exceptions=True)

    async def _group(self, name, turns, children):
        async with asyncio.TaskGroup() as group:
            for child in children:
                group.create_task(self.run(child))

    async def _race(self, name, turns, children):
        tasks = [asyncio.create_task(self.run(child)) for child in children]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _as_completed(self, name, turns, children):
        tasks = [asyncio.create_task(self.run(child)) for child in children]
        try:
            for place, finished in enumerate(asyncio.as_completed(tasks)):
                await finished
                self.note(name, place)
        finally:
            await asyncio.gather(*tasks, return_exceptions=True)


async def crash_and_replay(client, seed):
    program, finish = Program(seed), False

    @outlast.task
    async def task():
        program.path = []
        await asyncio.gather(program.run(program.tree), return_exceptions=True)
        if not finish:
            raise MemoryError

    paths = []
    for crash_after in (program.rng.randint(0, 8), program.rng.randint(0, 8), None):
        program.bodies_until_crash = crash_after
        with pytest.raises(MemoryError):
            await client.run(task(), id=str(seed))
        paths.append(program.path)
    finish = True
    await client.run(task(), id=str(seed))

    for path in paths:
        assert program.path[: len(path)] == path, f"seed {seed}"
    assert program.path == paths[-1], f"seed {seed}"
    assert program.repeated == [], f"seed {seed}"


@pytest.mark.parametrize("runs_on_the_loop", [pytest.param(1, marks=pytest.mark.soak), 20])
def test_generated_programs_replay_down_the_same_path(tmp_path, runs_on_the_loop):
    async def main():
        async with outlast.connect(tmp_path) as client:
            for first in range(0, 100, runs_on_the_loop):
                seeds = range(first, first + runs_on_the_loop)
                await asyncio.gather(*(crash_and_replay(client, seed) for seed in seeds))

    asyncio.run(main())
