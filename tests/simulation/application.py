"""Plays the user's code: interprets a program, and tells the model all that it sees."""

import zlib
from functools import partial
from typing import NamedTuple

from outlast.state.errors import InDoubt, NotDone, RunCancelled
from tests.simulation import tasks
from tests.simulation.programs import Branches, Call, Declared, Nap, Timeout
from tests.simulation.tasks import Cancelled


class Trouble(Exception):
    """What bodies raise at random."""


ERRORS = (Trouble, NotDone, InDoubt, TimeoutError, RunCancelled)
"""All that a call of a generated program may fail with."""


class Context(NamedTuple):
    """What asyncio would keep in context variables."""

    frame: object
    loop: tasks.Loop
    scope: tuple = ()
    blocking: bool = False
    """The code is in a `def`."""
    cleanup: bool = False


class Application:
    """The code of one execution. A *path* is a digest of all that a branch has been given."""

    def __init__(self, execution, model, random, reworded=None):
        """The call at the site `reworded` gets another argument, as after a careless deploy."""
        self._execution, self._random, self._reworded = execution, random, reworded
        self._model, self._who = model, (execution.run.id, execution.lease)
        self._program = None

    async def task(self, program, generation, context):
        program = self._program = program.in_generation(generation)
        try:
            path = await self._sequence(program.body, context, 0)
            if generation + 1 < program.generations:
                self._execution.continue_with(generation + 1)
            return path
        except Cancelled:
            # Like a `finally` block, this also runs when outlast only unwinds the task.
            await self._sequence(program.cleanup, context._replace(cleanup=True), 0)
            raise

    async def _sequence(self, nodes, context, path):
        for node in nodes:
            match node:
                case Call(ignored=True):
                    if not node.dropped and (not node.patched or self._is_patched(node, context)):
                        await self._call(node, context, path)
                    continue
                case Call(child=None):
                    seen = await self._call(node, context, path)
                case Call():
                    _, id = await self._call(node, context, path)
                    wait = Call(-node.site, Declared("result", "result"), node.blocking, None)
                    seen = await self._call(wait, context, path, id)
                case Nap():
                    seen = await self._pause(context, node.seconds)
                case Timeout():
                    seen = await self._timeout(node, context, path)
                case Branches():
                    seen = await self._branches(node, context, path)
            path = zlib.crc32(repr(seen).encode(), path)
        return path

    def _is_patched(self, node, context):
        answer = self._execution.patched(context, node.declared.name)
        if self._execution.scheduler.ending is None:
            self._model.patched(*self._who, node, answer, self._program)
        return answer

    async def _pause(self, context, seconds):
        if context.blocking:
            return await tasks.sleep(context.loop, seconds, blocking=True)
        with context.frame.timer("sleep", seconds):
            return await tasks.sleep(context.loop, seconds)

    async def _timeout(self, node, context, path):
        try:
            call = self._call(node.call, context, path)
            return await self._execution.within(context.frame, node.seconds, call)
        except tasks.Expired:
            return "too late"

    async def _branches(self, node, context, path):
        loop, branches = context.loop, []
        for number, nodes in enumerate(node.branches):
            scope = (*context.scope, f"{node.site}.{number}") if node.scoped else ()
            work = self._sequence(nodes, context._replace(scope=scope), path)
            branches.append(tasks.Task(loop, work))
        try:
            running = [*branches]
            while running:
                ended = await tasks.first_done(loop, running)
                running.remove(ended)
                value = await ended
                if node.race:
                    return branches.index(ended), value
            return [branch.value for branch in branches]
        finally:
            if loop.process.alive:
                for branch in branches:
                    branch.cancel()
                await tasks.join(loop, branches)

    async def _call(self, node, context, path, child=None):
        argument = child or (path if node.follows_path else 0)
        if node.declared.kind in ("approval", "spawn"):
            argument = node.site
        if node.site == self._reworded:
            argument += 1
        else:
            leaving = self._execution.scheduler.ending is not None
            self._model.asked(*self._who, node, argument, leaving=leaving)
        call = self._execution.new_call(context, node, argument)
        call.run_body = partial(self._body, node, argument, context.cleanup)
        call.run_hook = partial(self._reconcile, node)
        given = partial(self._given, node, argument, context, call)
        try:
            return given("returned", await self._execution.perform(call))
        except Cancelled:
            given("cancelled", None)
            raise
        except ERRORS as error:
            outcome = given("raised", f"{type(error).__name__}: {error}")
            if not node.caught:
                raise
            return outcome

    def _given(self, node, argument, context, call, how, value):
        if call.given_at is not None and node.site != self._reworded:
            facts = node, argument, (how, value), call.given_at
            if node.is_added and how == "cancelled":
                self._model.in_the_present(*self._who, node, self._program, "took the cancel")
            at_top, needs = context.frame.owner is None, self._execution.passed_over(call)
            self._model.given(*self._who, *facts, at_top=at_top, needs=needs)
        return how, value

    async def _body(self, node, argument, cleanup, context):
        execution, declared = self._execution, node.declared
        token = self._model.began(*self._who, node, argument, cleanup=cleanup)
        if node.is_added and declared.kind == "effect":
            self._model.in_the_present(*self._who, node, self._program, "started")
        if node.child:
            return execution.spawn(context.frame, node.child_name, node.child)
        execution.spend(context.frame)
        if declared.workspace:
            self._model.read_files(*self._who, execution.files)
            execution.files.append(f"half of {token}")
        await self._sequence(node.body, context._replace(cleanup=cleanup), 0)
        await self._work(node, context, NotDone if declared.kind == "effect" else Trouble)
        if declared.kind == "effect":
            token = self._model.sent(*self._who, node, context.frame.key, token)
            await self._work(node, context, Trouble)
        if declared.workspace:
            execution.files[-1] = token
        return token

    async def _reconcile(self, node, context):
        await self._work(node, context, Trouble)
        if receipt := self._model.receipt(self._execution.run.id, context.frame.key):
            return receipt
        raise NotDone

    async def _work(self, node, context, error):
        if node.seconds:
            await self._pause(context, node.seconds * self._random.choice((0.02, 0.5, 1)))
        if self._random.random() < node.failure_rate:
            raise error(f"at site {node.site}")
