"""Changes a program's code while its run is live, as docs/how-to/changing-code.md describes."""

import itertools
from dataclasses import replace

from tests.simulation.programs import ADDED, DURATIONS, Call, Declared, calls_in


class Deploy:
    """Each change returns the new program, or None if this one gives it no opportunity."""

    def __init__(self, program, random):
        self._program, self._random = program, random
        self._sites = itertools.count(max([ADDED, *(c.site + 1 for c in calls_in(program.body))]))

    def harmless(self):
        changes = self._add_step, self._drop_step, self._rename_step, self._add_patched_effect
        return self._random.choices(changes, (1, 2, 2, 3))[0]()

    def effect_in_the_past(self, has_returned):
        """Adds an effect, with no `patched`, somewhere before a call that has returned."""
        body = self._program.body
        passed = [
            position
            for position, node in enumerate(body)
            if any(has_returned(call.site) and not call.ignored for call in calls_in([node]))
        ]
        if not passed:
            return None
        call = self._new_call("effect")
        if self._random.random() < 0.3:
            call = self._new_call("step", body=(call,))
        return self._with(_inserted(body, self._random.randint(0, passed[-1]), call))

    def _add_step(self):
        return self._with(self._anywhere(self._program.body, self._new_call("step")))

    def _drop_step(self, *instead):
        body = [*self._program.body]
        steps = [call for call in body if isinstance(call, Call) and call.is_droppable]
        if not steps:
            return None
        position = body.index(step := self._random.choice(steps))
        body[position : position + 1] = replace(step, dropped=True), *instead
        return self._with(body)

    def _rename_step(self):
        return self._drop_step(self._new_call("step"))

    def _add_patched_effect(self):
        """Adds equal calls at several points, as one line in a loop does."""
        body, first = self._program.body, self._new_call("effect", patched=True)
        for _ in range(self._random.randint(1, 3)):
            body = self._anywhere(body, replace(first, site=next(self._sites)))
        return self._with(body)

    def _new_call(self, kind, **how):
        site, seconds = next(self._sites), self._random.choice(DURATIONS)
        declared, blocking = Declared(f"{kind}{site}", kind), not self._program.is_async
        return Call(site, declared, blocking, seconds, ignored=True, **how)

    def _anywhere(self, body, call):
        return _inserted(body, self._random.randint(0, len(body)), call)

    def _with(self, body):
        return replace(self._program, body=tuple(body))


def _inserted(body, position, call):
    return *body[:position], call, *body[position:]
