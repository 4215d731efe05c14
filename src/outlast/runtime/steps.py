"""Performs a step: attempts under its retry rule, and its files committed with its result."""

from typing import Any

from outlast.runtime.admission import admit, admit_at_once, clear
from outlast.runtime.body import Attempt, attempt, retry_or_fail
from outlast.runtime.by_hand import settle_by_hand
from outlast.runtime.invocation import Invocation
from outlast.state.errors import BadValue


class StepInvocation(Invocation):
    async def perform(self) -> None:
        if not (admitted := admit_at_once(self)):
            await clear(self)
        while self.record is None:
            if not admitted:
                await admit(self, costs=not (self.call and self.call.resolution))
                if await settle_by_hand(self):
                    continue
            admitted = False
            if self.definition.workspace:
                async with self.execution.files.turn(self):
                    error = await self._attempt_on_files()
            else:
                error = await self._keep(await attempt(self))
            if error:
                await retry_or_fail(self, error)

    async def _attempt_on_files(self) -> Exception | None:
        cut_short = self.definition.cut_short
        if cut_short and self.call and self.call.intended:
            return await self._keep(Attempt(cut_short()))
        # On record before the files change, so that an interruption is too.
        meta: dict[str, Any] = {"network": True} if self.definition.network else {}
        await self.commit("intent" if cut_short else "started", **meta)
        return await self._keep(await attempt(self))

    async def _keep(self, outcome: Attempt) -> Exception | None:
        """Commits the attempt's result. Returns its error, if that is one to retry."""
        if outcome.error or outcome.resolved:
            return outcome.error
        try:
            result = self.definition.function.store_result(outcome.value)
        except BadValue as error:
            await self.fail(error)
            return None
        if self.definition.workspace:
            await self.execution.files.commit(self, result)
        else:
            await self.succeed(result)
        return None
