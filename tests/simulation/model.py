"""What must hold, judged only by what tasks, bodies, the disk and the outside world saw.

This file imports nothing of outlast's. An *execution* is any object that stands for one worker's
time with one run. Every body returns a *token*, a text that no other run of a body returns.
"""

import copy
import math
from collections import defaultdict
from typing import NamedTuple

NEVER_AGAIN = "1: a call that has returned is durable, and never runs again"
FILES = "2: the workspace is that of the last checkpoint"
EFFECTS = "3: an effect is not repeated"
ONE_WORKER = "4: one worker commits at a time"
NOT_STUCK = "5: no run is lost or stuck"
SAME_PATH = "replay takes the same path"
FAMILY = "an effect that is left behind anywhere in the family is listed, and answers one call"
DEPLOYS = "new code acts on every new turn, and on no past one"
LIMITS = "no limit is exceeded"


class Violation(BaseException):
    """Not an `Exception`, so that neither a program nor the scheduler can catch it."""

    def __init__(self, guarantee, what):
        super().__init__(f"Broken: {guarantee}. {what}")
        self.guarantee = guarantee


class Returned(NamedTuple):
    """What the caller at one site of a program was given."""

    argument: int
    outcome: tuple
    checkpoint: int
    """It holds on every branch that has this."""
    at_top: bool


class Sent(NamedTuple):
    """A request that the outside world carried out."""

    token: str
    key: str
    by: str
    """The run that sent it."""
    time: float


class World:
    """The outside world, as far as one run is promised to know it."""

    def __init__(self):
        self.received = {}
        """By key, the first request that had it."""
        self.happened = defaultdict(list)
        """The requests that count, by their generation and name."""
        self.sites = defaultdict(set)
        """Likewise, the sites that have asked for an effect. Each may make it happen once."""

    def learn(self, other, until=math.inf):
        """Takes in what had happened by some time in the world of a run that this stands for."""
        for kind, requests in other.happened.items():
            self.sites[kind] |= other.sites[kind]
            new = (sent for sent in requests if sent.time <= until)
            self.happened[kind] += [sent for sent in new if sent.key not in self.received]
        old = {key: sent for key, sent in other.received.items() if sent.time <= until}
        self.received = old | self.received


class Run:
    def __init__(self):
        self.role = ()
        """The names that lead to it from the first run. A fork has the role of its source."""
        self.holder, self.leased_at = None, 0.0
        self.stored = {0: 0.0}
        """For each checkpoint on the disk, when it was put there."""
        self.values = {}
        """By checkpoint, the token or the child's ID that a call returned."""
        self.latest = self.rewound = 0
        self.follows = {0: None}
        """For each checkpoint, the one before it on its branch."""
        self.branch = {0}
        self.returned = defaultdict(list)
        """By site, on every branch."""
        self.asked = set()
        """The sites that any execution has reached, on any branch."""
        self.writes = {}
        """By checkpoint, the token that a workspace step added to the files."""
        self.world = World()
        self.children = []
        self.worlds_below = defaultdict(World)
        """By role, the world that a descendant starts with when the run spawns it."""
        self.cancelled = False
        self.has_new_code = False
        """Replay gives up the recorded order once it has waited for a step that has changed."""

    def known(self, site):
        return next((r for r in self.returned.get(site, ()) if r.checkpoint in self.branch), None)

    def values_up_to(self, checkpoint):
        """What calls returned on the branch that ends at this checkpoint, in order."""
        values = []
        while checkpoint is not None:
            values.append(self.values.get(checkpoint))
            checkpoint = self.follows[checkpoint]
        return [value for value in reversed(values) if value]


class Model:
    def __init__(self, now, lease_s):
        self._now, self._lease_s = now, lease_s
        self.runs = defaultdict(Run)
        self._origins = {}
        self._writers = set()
        self.effects_begun = 0
        self._reached = {}
        """For each execution, the checkpoint of the latest call that it was given in turn."""
        self._lost_at = {}
        self._told = set()
        self._limited_bodies = {}
        self._limited_starts = defaultdict(list)

    # What the store saw.

    def leased(self, id, execution):
        """The run now has this holder, or None."""
        run = self.runs[id]
        self._lost_at[run.holder], run.holder = self._now(), execution
        run.leased_at = self._now()

    def stored(self, id, execution, checkpoint, value=None, rewound_to=None):
        run = self.runs[id]
        if execution is not run.holder or checkpoint != run.latest + 1:
            raise Violation(ONE_WORKER, f"{id} got checkpoint {checkpoint} from a second writer.")
        if rewound_to is not None:
            # The holder answered the rewind some time after it had taken the lease.
            self._learn_from(run, self._shared_children(id), until=run.leased_at)
        run.stored[checkpoint] = self._now()
        run.follows[checkpoint] = run.latest if rewound_to is None else rewound_to
        run.latest = checkpoint
        if isinstance(value, str):
            run.values[checkpoint] = value
            if value in self._writers:
                run.writes[checkpoint] = value
        if rewound_to is not None:
            run.branch, run.rewound = set(), checkpoint
        while checkpoint is not None and checkpoint not in run.branch:
            run.branch.add(checkpoint)
            checkpoint = run.follows[checkpoint]

    def forked(self, source, id, to):
        original, run = self.runs[source], self.runs[id]
        vars(run).update({name: copy.copy(value) for name, value in vars(original).items()})
        run.returned = defaultdict(list, {site: [*r] for site, r in original.returned.items()})
        run.holder, run.leased_at, run.children = None, self._now(), []
        run.world, run.worlds_below = World(), defaultdict(World)
        run.world.learn(original.world)
        for role, world in original.worlds_below.items():
            run.worlds_below[role].learn(world)
        self._learn_from(run, original.children)
        self.stored(id, None, run.latest + 1, rewound_to=to)

    def spawned(self, parent_id, id):
        parent, child = self.runs[parent_id], self.runs[id]
        parent.children.append(id)
        child.role = (*parent.role, _name(id))
        for role, world in parent.worlds_below.items():
            if role == child.role:
                child.world.learn(world)
            elif role[: len(child.role)] == child.role:
                child.worlds_below[role].learn(world)

    def _shared_children(self, id):
        """The children of other runs that a fork has on its branch."""
        run = self.runs[id]
        values = run.values_up_to(run.latest)
        return [child for child in values if child in self.runs and child not in run.children]

    def _learn_from(self, run, children, until=math.inf):
        for role, world in self._worlds_of(children):
            run.worlds_below[role].learn(world, until)

    def _worlds_of(self, ids):
        """The worlds of these runs and of their descendants, each with its role."""
        for run in (self.runs[id] for id in ids):
            yield run.role, run.world
            yield from run.worlds_below.items()
            yield from self._worlds_of(run.children)

    def refused(self, execution):
        """The execution has been told that its lease is gone."""
        self._told.add(execution)

    # What callers saw.

    def asked(self, id, execution, call, argument, *, leaving):
        """A task that is `leaving` its worker may take any path, since its calls do not start."""
        run = self.runs[id]
        run.world.sites[call.generation, call.declared.name].add(call.site)
        run.asked.add(call.site)
        known = run.known(call.site)
        if known and execution is run.holder and known.argument != argument and not leaving:
            raise Violation(SAME_PATH, f"{id} reached site {call.site} by another path.")

    def patched(self, id, execution, call, answer, program):
        """`patched` has said whether to make this call."""
        run, what = self.runs[id], f"Site {call.site} of {id} was skipped"
        if answer or execution is not run.holder:
            return
        if run.known(call.site):
            raise Violation(SAME_PATH, f"{what}, though it has been made.")
        # Nothing in a journal says whether a step that is gone came before this point or after it.
        dropped = (node for node in program.body if getattr(node, "dropped", False))
        beyond = {other.site for other in (*program.calls_after(call.site), *dropped)}
        if not (beyond & run.asked or run.cancelled):
            raise Violation(DEPLOYS, f"{what}, though no code had gone past it.")

    def given(self, id, execution, call, argument, outcome, checkpoint, *, at_top, needs):
        """A call has ended for its caller, which is the task itself if `at_top`.

        Losing the checkpoint `needs`, to a crash or a rewind, may lead the task down another path.
        """
        run, what = self.runs[id], f"Site {call.site} of {id} was given {outcome}"
        if execution is not run.holder:
            if checkpoint not in run.stored or execution in self._told:
                raise Violation(ONE_WORKER, f"{what}, on a worker whose commits are refused.")
            return
        if checkpoint not in run.stored:
            raise Violation(NEVER_AGAIN, f"{what} before that was stored.")
        self._check_origin(run, call, argument, outcome, what, at_top)
        known = run.known(call.site)
        # An inner call can be cancelled with the call around it, before it has its result again.
        # So can any call when the run is cancelled.
        may_be_cancelled = outcome[0] == "cancelled" and (run.cancelled or not at_top)
        if known and known.outcome != outcome and not may_be_cancelled:
            raise Violation(NEVER_AGAIN, f"{what}, and before that {known.outcome}.")
        # A new attempt reruns the inner calls that failed, and a resume the one that ended the run.
        lasts = outcome[0] == "returned" or (at_top and (call.caught or outcome[0] == "cancelled"))
        if lasts and not known and needs in run.stored:
            run.returned[call.site].append(
                Returned(argument, outcome, max(checkpoint, needs, run.rewound), at_top)
            )
        if at_top and not (call.blocking or run.has_new_code):
            if checkpoint < self._reached.get(execution, 0):
                raise Violation(SAME_PATH, f"{what} out of the order of the checkpoints.")
            self._reached[execution] = checkpoint

    def _check_origin(self, run, call, argument, outcome, what, at_top):
        (how, value), kind = outcome, call.declared.kind
        if how != "returned":
            return
        if kind in ("step", "effect"):
            made_for, made_in = self._origins.get(value, (None, None))
            if made_for != (call.declared.name, argument):
                raise Violation(SAME_PATH, f"{what}, which is another call's.")
            if made_in != (run.role, call.generation):
                raise Violation(
                    FAMILY, f"{what}, which is from the child and generation {made_in}."
                )
        # An effect inside a call that fails is free for the next equal call.
        if kind == "signal" or (kind == "effect" and at_top):
            for site in run.returned:
                if site != call.site and (other := run.known(site)) and other.outcome == outcome:
                    if kind == "signal":
                        raise Violation(NEVER_AGAIN, f"{what}, a signal that site {site} has had.")
                    if other.at_top:
                        raise Violation(FAMILY, f"{what}, which has answered site {site} too.")

    # What bodies saw.

    def limited_body_began(self, id, execution, call, callers, limits):
        """A body counts while its worker has the run, unless it only waits for calls inside it."""
        bodies, now = self._limited_bodies, self._now()
        around = {limit for outer in callers if outer in bodies for limit in bodies[outer][2]}
        own = bodies[call] = id, execution, {*limits} - around
        for limit in limits:
            starts = self._limited_starts[limit]
            starts.append(now)
            if limit.rate and sum(time > now - limit.per + 1e-9 for time in starts) > limit.rate:
                raise Violation(LIMITS, f"{limit.name} let too many start, the last in {id}.")
            at_work = [
                other
                for other, (run, holder, held) in bodies.items()
                if limit in held and self.runs[run].holder is holder and not other.body.calls
            ]
            if limit.concurrency and limit in own[2] and len(at_work) > limit.concurrency:
                raise Violation(LIMITS, f"{limit.name} let too many run, the last in {id}.")

    def limited_body_ended(self, call):
        self._limited_bodies.pop(call, None)

    def began(self, id, execution, call, argument, *, cleanup):
        """A body has started. Returns its token."""
        run, what = self.runs[id], f"The body at site {call.site} of {id} started"
        if execution in self._told:
            raise Violation(ONE_WORKER, f"{what} on a worker whose commits are refused.")
        if execution is run.holder and (known := run.known(call.site)):
            raise Violation(NEVER_AGAIN, f"{what}, though it has had {known.outcome}.")
        if cleanup and not run.cancelled:
            raise Violation(SAME_PATH, f"{what} as clean-up, but nobody cancelled the run.")
        self.effects_begun += call.declared.kind == "effect"
        token = f"{call.declared.name}#{len(self._origins)}"
        self._origins[token] = (call.declared.name, argument), (run.role, call.generation)
        if call.declared.workspace and call.declared.kind == "step":
            self._writers.add(token)
        return token

    def in_the_present(self, id, execution, call, program, did):
        """A call that a deploy added has done what it may not do in the run's past."""
        run = self.runs[id]
        for later in program.calls_after(call.site) if execution is run.holder else ():
            if not later.ignored and run.known(later.site):
                what = f"The new call at site {call.site} of {id} {did}"
                raise Violation(DEPLOYS, f"{what}, though site {later.site} has returned.")

    def read_files(self, id, execution, files):
        run = self.runs[id]
        expected = [token for checkpoint, token in run.writes.items() if checkpoint in run.branch]
        if execution is run.holder and files != expected:
            raise Violation(FILES, f"{id} has the files {files}, and not {expected}.")

    # The outside world. A fork has its own copy, since it is not promised to learn of the other's.

    def sent(self, id, execution, call, key, token):
        """An effect's request has arrived. Returns the reply."""
        run, declared = self.runs[id], call.declared
        world, kind = run.world, (call.generation, declared.name)
        if declared.idempotent and key in world.received:
            return world.received[key].token
        sent = Sent(token, key, id, self._now())
        world.received.setdefault(key, sent)
        # The next worker waits one lease for a frozen one, and no longer.
        late = (
            execution is not run.holder and self._now() >= self._lost_at[execution] + self._lease_s
        )
        if not (late and declared.reconcile):
            world.happened[kind].append(sent)
            if len(world.happened[kind]) > len(world.sites[kind]):
                first = world.happened[kind][0]
                raise Violation(
                    EFFECTS if first.by == id else FAMILY,
                    f"{declared.name} of {id} has happened again, as {token}, after {first}.",
                )
        return token

    def receipt(self, id, key):
        """The reply that the request with this key got, if there was one."""
        sent = self.runs[id].world.received.get(key)
        return sent and sent.token

    # What a person saw.

    def previewed(self, id, to, keys):
        """The preview of a rewind or a fork to the checkpoint `to` lists these keys."""
        run = self.runs[id]
        kept = set(run.values_up_to(to))
        left = [value for value in run.values_up_to(run.latest) if value not in kept]
        own = (sent for sent in run.world.received.values() if sent.time > run.stored[to])
        wanted = [sent for sent in own if sent.token in left]
        staying = {_name(child) for child in kept if child in self.runs}
        children = [child for child in left if child in self.runs and _name(child) not in staying]
        for _, world in self._worlds_of(children):
            wanted += (sent for requests in world.happened.values() for sent in requests)
        for sent in wanted:
            if sent.key not in keys:
                raise Violation(FAMILY, f"A preview of {id} at checkpoint {to} leaves out {sent}.")

    def deployed(self, id):
        self.runs[id].has_new_code = True

    def cancelled(self, id):
        self.runs[id].cancelled = True

    def stopped(self, id, status, reason, *, careless):
        if reason == "diverged" and not careless:
            raise Violation(SAME_PATH, f"{id} is parked as diverged, with no careless deploy.")
        if status == "cancelled" and not self.runs[id].cancelled:
            raise Violation(NOT_STUCK, f"{id} is cancelled, though nobody asked for that.")

    def finished(self, statuses):
        """The faults have long stopped, and a person has typed every command that was offered."""
        for id, status in statuses.items():
            if status not in ("done", "cancelled"):
                raise Violation(NOT_STUCK, f"{id} is still {status}, and offers no command.")


def _name(child):
    return child.rpartition("/")[2]
