"""Performs a step: attempts under its retry rule, and its files committed with its result."""

from typing import Any

from outlast.runtime.calls.admission import admit, admit_at_once, clear
from outlast.runtime.calls.body import Attempt, attempt, retry_or_fail
from outlast.runtime.calls.by_hand import settle_by_hand
from outlast.runtime.calls.invocation import Invocation
from outlast.runtime.declaring.function import StoredResult
from outlast.state.entries import Intent, Started
from outlast.state.errors import BadValue


class StepInvocation(Invocation):
    async def perform(self) -> None:
        if not (admitted := admit_at_once(self)):
            await clear(self)
        while self.record is None and self.landing is None:
            if not admitted:
                await admit(self, costs=not (self.call and self.call.resolution))
                if await settle_by_hand(self):
                    continue
            admitted = False
            if self.definition.workspace:
                error = await self._attempt_on_files()
            else:
                outcome = await attempt(self)
                if result := self._result_of(outcome):
                    self.landing = self.write_result(result, None, {})
                error = outcome.error
            if error:
                await retry_or_fail(self, error)

    async def _attempt_on_files(self) -> Exception | None:
        files, cut_short = self.execution.files, self.definition.cut_short
        async with files.turn(self):
            if cut_short and self.call and self.call.intended:
                outcome = Attempt(cut_short())
            else:
                # On record before the files change, so that an interruption is too.
                meta: dict[str, Any] = {"network": True} if self.definition.network else {}
                await self.commit(Intent if cut_short else Started, **meta)
                outcome = await attempt(self)
            if result := self._result_of(outcome):
                await files.commit(self, result)
        return outcome.error

    def _result_of(self, outcome: Attempt) -> StoredResult | None:
        if outcome.error or outcome.resolved:
            return None
        try:
            return self.definition.function.store_result(outcome.value)
        except BadValue as error:
            # No attempt would do better, so the retry rule is not asked.
            self.landing = self.write_failure(error, {})
            return None
