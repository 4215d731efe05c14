"""The person on call: starts the runs, and moves on those that park."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress

import outlast
from outlast import Client, Handle, TaskState
from outlast.state.errors import StoreError, UsageError
from soak.chaos import script
from soak.chaos.task import labour
from soak.chaos.world import World

AT_ONCE = 40
"""Two workers have room for them all, with their children."""
ROUND_S = 0.25


class Operator:
    def __init__(self, world: World, runs: list[str], progress: Callable[[], float]) -> None:
        """Runs start and end as `progress` goes from 0 to 1, so no fault finds the fleet idle."""
        self._world, self._runs, self._progress = world, runs, progress
        self._started = 0
        self.all_done = False

    async def work(self) -> None:
        async with outlast.connect() as client:
            while not self.all_done:
                with suppress(StoreError):
                    await self._start_and_dismiss(client)
                    await self._look_around(client)
                await asyncio.sleep(ROUND_S)

    async def _start_and_dismiss(self, client: Client) -> None:
        progress = self._progress()
        first = int(progress * max(len(self._runs) - AT_ONCE, 0))
        self._world.wanted = set(self._runs[first : first + AT_ONCE] if progress < 1 else ())
        for run in self._runs[self._started : first + AT_ONCE]:
            await client.start(labour(run), run, budget=script.budget(run))
            self._started += 1

    async def _look_around(self, client: Client) -> None:
        runs = await client.list()
        for run in runs:
            if run.status == "parked":
                await self._move_on(client, await client.get(run.id))
        ended = all(run.status in ("done", "failed", "cancelled") for run in runs)
        self.all_done = ended and self._started == len(self._runs)

    async def _move_on(self, client: Client, run: Handle[int]) -> None:
        """A divergence is a finding, so that run stays parked."""
        state = await run.state()
        # It may have moved since: a parent follows its child, and a lost reply hides a success.
        with suppress(UsageError):
            if state.reason == "in_doubt":
                await self._resolve(run, state)
            elif state.reason == "crash_loop":
                await run.resume()
            elif state.reason == "budget":
                await _raise_budget(await client.get(state.parent or state.id))

    async def _resolve(self, run: Handle[int], state: TaskState) -> None:
        asked = {pending.call for pending in state.pending if pending.status == "in_doubt"}
        for effect in (effect for effect in state.effects if effect.call in asked):
            call = effect.arguments["call"]
            if self._world.ask("find", run.id, call, effect.key, "operator"):
                await run.resolve(effect.call, done={"call": call, "receipt": secrets.token_hex(8)})
            else:
                await run.resolve(effect.call, retry=True)


async def _raise_budget(run: Handle[int]) -> None:
    spent = (await run.state()).budget.spent.get("turns", 0)
    await run.resume(budget={"turns": 4 * spent})
