"""Random tasks, as data. Each keeps to the documented rules, so its replay must not diverge.

To add a construct, give it a class here, a maker in `Generator`, and a case in `application.py`.
"""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

DURATIONS = (0, 0, 0.001, 0.01, 0.05, 0.3, 1.2)
SITES = 10_000
"""How far apart the sites of one call are, in two generations that run the same code."""
ADDED = 5_000
"""The first site of the calls that deploys add."""


class Declared(NamedTuple):
    """The arguments of a call's decorator."""

    name: str
    kind: str
    """step, effect, sleep, signal, approval, spawn or result."""
    attempts: int = 1
    timeout: float | None = None
    workspace: bool = False
    idempotent: bool = False
    reconcile: bool = False
    in_doubt: str = "park"


@dataclass(frozen=True)
class Call:
    site: int
    """Its place in the program, which a run passes once."""
    declared: Declared
    blocking: bool = False
    """It is a `def`."""
    seconds: float | None = 0
    """How long its body takes, or a wait's timeout."""
    failure_rate: float = 0
    body: tuple = ()
    follows_path: bool = False
    """Its argument is a digest of all that its branch has been given so far."""
    caught: bool = True
    child: "Program | None" = None
    child_stays: bool = False
    """Each generation gives its child the same ID."""
    ignored: bool = False
    """No later call's argument depends on its outcome."""
    dropped: bool = False
    """A deploy has taken it out. It stays in the program only to mark its place."""
    patched: bool = False
    """It is made only if `patched`, asked with its name, says so."""

    @property
    def is_added(self):
        return self.site % SITES >= ADDED and self.site > 0

    @property
    def is_droppable(self):
        return self.ignored and self.declared.kind == "step" and not self.dropped

    @property
    def generation(self):
        return abs(self.site) // SITES

    @property
    def child_name(self):
        return str(self.site % SITES if self.child_stays else self.site)

    @property
    def has_own_name(self):
        """Whether it is a step or an effect that is not named after an earlier, equal one."""
        return self.declared.name == f"{self.declared.kind}{self.site % SITES}"


@dataclass(frozen=True)
class Nap:
    """`asyncio.sleep`, which is not durable."""

    seconds: float


@dataclass(frozen=True)
class Timeout:
    seconds: float
    call: Call


@dataclass(frozen=True)
class Branches:
    site: int
    branches: tuple
    race: bool
    """The first branch to end cancels the rest."""
    scoped: bool
    """Each branch has its own `outlast.scope`."""


@dataclass(frozen=True)
class Program:
    body: tuple
    cleanup: tuple
    """What the task does when it is cancelled."""
    is_async: bool
    budget: int | None
    generations: int = 1
    """After its body, each but the last calls `continue_with`, and the next runs the same code."""

    def in_generation(self, number):
        """The same calls, at sites of their own."""
        offset = number * SITES
        return replace(self, body=_moved(self.body, offset), cleanup=_moved(self.cleanup, offset))

    def calls_after(self, site):
        """The calls that follow the outermost construct around this site."""
        for position, node in enumerate(self.body):
            if any(call.site == site for call in calls_in([node])):
                return [*calls_in(self.body[position + 1 :])]
        raise LookupError(site)

    def defined_names(self):
        calls = calls_in([*self.body, *self.cleanup])
        return {call.declared.name for call in calls if not call.dropped}


def calls_in(nodes):
    """The calls among these nodes and inside them, but not those of children."""
    for node in nodes:
        match node:
            case Call():
                yield node
                yield from calls_in(node.body)
            case Timeout():
                yield from calls_in([node.call])
            case Branches():
                yield from calls_in(itertools.chain(*node.branches))


def _moved(part, offset):
    match part:
        case _ if not offset:
            return part
        case tuple():
            return tuple(_moved(node, offset) for node in part)
        case Call():
            return replace(part, site=part.site + offset, body=_moved(part.body, offset))
        case Timeout():
            return replace(part, call=_moved(part.call, offset))
        case Branches():
            return replace(part, branches=_moved(part.branches, offset))
    return part


class Place(NamedTuple):
    """What is around the code that is being generated."""

    room: int
    """How much deeper constructs may nest."""
    blocking: bool = False
    in_call: bool = False
    in_effect: bool = False
    in_branch: bool = False
    in_race: bool = False


class Generator:
    def __init__(self, random, depth=0):
        """`depth` is how many ancestors the program's run has."""
        self._random, self._depth = random, depth
        self._sites = itertools.count(1)
        self._is_async = random.random() < 0.85
        self._naps = random.random() < 0.4
        self._equal = {}

    def program(self):
        random = self._random
        generations = random.choice((1, 1, 1, 1, 1, 2, 1 if self._depth else 3))
        is_small = self._depth or generations > 1
        place = Place(room=1 if is_small else 3, blocking=not self._is_async)
        body = self._sequence(place, 3 if is_small else 6)
        cleanup = self._sequence(place._replace(room=0), 2)
        budget = random.randint(2, 8) if random.random() < 0.25 else None
        return Program(body, cleanup, self._is_async, budget, generations)

    def _sequence(self, place, most):
        return tuple(self._node(place) for _ in range(self._random.randint(1, most)))

    def _node(self, place):
        if place.in_call and place.in_race:
            # A new attempt may have another winner, whose calls must not be held back.
            return self._call(place, "step")
        concurrent = not place.blocking
        may_spawn = place.room > 0 and not place.in_effect and self._depth < 2
        is_outermost = not (place.in_call or place.in_branch or self._depth)
        weights = {
            self._step: 5,
            self._ignored_step: 3 * (not (place.in_call or place.in_branch)),
            self._effect: 4,
            self._equal_call: 2,
            self._wait: 2,
            self._child: may_spawn * (1.2 if is_outermost else 0.4),
            self._branches: 4 * (concurrent and place.room > 0),
            self._timeout: concurrent,
            # A race that a nap decides can go another way on replay, as the docs warn.
            self._nap: 2 * (concurrent and self._naps and not place.in_race),
        }
        [maker] = self._random.choices([*weights], [*weights.values()])
        return maker(place)

    def _chance(self, rate):
        return self._random.random() < rate

    def _call(self, place, kind, **declared):
        # A nap beside a `def` call ends while that blocks the loop, but not during its replay.
        may_block = not (self._naps and place.in_branch)
        site, blocking = next(self._sites), place.blocking or (may_block and self._chance(0.1))
        timeout = self._random.choice((0.03, 0.5)) if self._chance(0.15) else None
        attempts = self._random.choice((1, 1, 3))
        return Call(
            site,
            Declared(f"{kind}{site}", kind, attempts, None if blocking else timeout, **declared),
            blocking,
            self._random.choice(DURATIONS),
            self._random.choice((0, 0, 0.4)),
            caught=place.in_branch or self._chance(0.5 if place.in_call else 0.9),
        )

    def _with_body(self, call, place):
        if call.declared.workspace or not (place.room and self._chance(0.3)):
            return call
        in_effect = place.in_effect or call.declared.kind == "effect"
        inside = Place(place.room - 1, call.blocking, in_call=True, in_effect=in_effect)
        return replace(call, body=self._sequence(inside, 3))

    def _allowing_files(self, call, place, rate):
        # On the event loop, a `def` call inside another cannot wait for the workspace.
        allowed = not (call.blocking and place.in_call and self._is_async)
        workspace = allowed and self._chance(rate)
        return replace(call, declared=call.declared._replace(workspace=workspace))

    def _step(self, place):
        call = self._allowing_files(self._call(place, "step"), place, 0.35)
        return self._with_body(replace(call, follows_path=not place.in_call), place)

    def _ignored_step(self, place):
        """A plain step that a deploy may drop or rename."""
        return replace(self._call(place, "step"), ignored=True, caught=True)

    def _effect(self, place):
        kinds = ({}, {"idempotent": True}, {"reconcile": True}, {"in_doubt": "raise"})
        call = self._call(place, "effect", **self._random.choice(kinds))
        return self._with_body(self._allowing_files(call, place, 0.1), place)

    def _equal_call(self, place):
        kind = self._random.choice(("step", "effect"))
        call = self._call(place, kind)
        first = self._equal.setdefault((kind, call.blocking), call)
        return replace(call, declared=first.declared)

    def _wait(self, place):
        kind = "sleep" if place.in_effect else self._random.choice(("sleep", "signal", "approval"))
        seconds = self._random.choice((0, 0.05, 0.6, 4) + (() if kind == "sleep" else (None,)))
        return Call(next(self._sites), Declared(kind, kind), place.blocking, seconds)

    def _child(self, place):
        child = Generator(self._random, self._depth + 1).program()
        call = Call(next(self._sites), Declared("spawn", "spawn"), place.blocking, child=child)
        return replace(call, child_stays=self._chance(0.3))

    def _nap(self, place):
        return Nap(self._random.choice((0.001, 0.05, 0.4, 2)))

    def _timeout(self, place):
        call = self._random.choice((self._step, self._effect, self._wait))(place)
        return Timeout(self._random.choice((0.002, 0.03, 0.2, 2)), call)

    def _branches(self, place):
        race = self._chance(0.4)
        inside = place._replace(room=place.room - 1, in_branch=True, in_race=place.in_race or race)
        branches = tuple(self._sequence(inside, 2) for _ in range(self._random.randint(2, 3)))
        # Without scopes, only the order of delivery tells equal calls apart.
        return Branches(next(self._sites), branches, race, scoped=self._naps or place.in_call)


def listing(program):
    """A program's lines, for a person to read."""
    yield f"{'async ' * program.is_async}def task, with a budget of {program.budget}"
    yield from _lines(program.body, 1)
    if program.generations > 1:
        yield f"    continue_with, for {program.generations} generations, {SITES} sites apart"
    yield "on cancel"
    yield from _lines(program.cleanup, 1)


def _lines(nodes, depth):
    indent = "    " * depth
    for node in nodes:
        match node:
            case Call(declared=declared):
                defaults = Declared._field_defaults
                options = {k: v for k, v in declared._asdict().items() if v != defaults.get(k, v)}
                options |= {"seconds": node.seconds, "failure_rate": node.failure_rate}
                words = " ".join(f"{name}={value}" for name, value in options.items() if value != 0)
                words += " def" * node.blocking + " uncaught" * (not node.caught)
                words += " dropped" * node.dropped + " if patched" * node.patched
                yield f"{indent}{node.site}: {declared.name} {words}"
                yield from _lines(node.body, depth + 1)
            case Timeout():
                yield f"{indent}timeout {node.seconds}"
                yield from _lines([node.call], depth + 1)
            case Branches():
                for number, branch in enumerate(node.branches):
                    yield f"{indent}{'race' if node.race else 'gather'} {node.site}.{number}"
                    yield from _lines(branch, depth + 1)
            case Nap():
                yield f"{indent}nap {node.seconds}"
