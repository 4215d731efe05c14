"""What must hold, judged only by what tasks, bodies, the disk and the outside world saw.

This file imports nothing of outlast's. An *execution* is any object that stands for one worker's
time with one run. Every body returns a *token*, a text that no other run of a body returns.
"""

import copy
from collections import Counter, defaultdict
from typing import NamedTuple

NEVER_AGAIN = "1: a call that has returned is durable, and never runs again"
FILES = "2: the workspace is that of the last checkpoint"
EFFECTS = "3: an effect is not repeated"
ONE_WORKER = "4: one worker commits at a time"
NOT_STUCK = "5: no run is lost or stuck"
SAME_PATH = "replay takes the same path"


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


class Run:
    def __init__(self):
        self.holder = None
        self.stored = {0: None}
        """For each checkpoint on the disk, the execution that put it there."""
        self.latest = self.rewound = 0
        self.follows = {0: None}
        """For each checkpoint, the one before it on its branch."""
        self.branch = {0}
        self.returned = defaultdict(list)
        """By site, on every branch."""
        self.writes = {}
        """By checkpoint, the token that a workspace step added to the files."""
        self.received = {}
        """By key, the first token that the outside world got."""
        self.happened = Counter()
        self.sites = defaultdict(set)
        """By an effect's name, the sites that have asked for it. Each may make it happen once."""
        self.cancelled = False

    def known(self, site):
        return next((r for r in self.returned.get(site, ()) if r.checkpoint in self.branch), None)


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

    # What the store saw.

    def leased(self, id, execution):
        """The run now has this holder, or None."""
        run = self.runs[id]
        self._lost_at[run.holder], run.holder = self._now(), execution

    def stored(self, id, execution, checkpoint, value=None, rewound_to=None):
        run = self.runs[id]
        if execution is not run.holder or checkpoint != run.latest + 1:
            raise Violation(ONE_WORKER, f"{id} got checkpoint {checkpoint} from a second writer.")
        run.stored[checkpoint] = execution
        run.follows[checkpoint] = run.latest if rewound_to is None else rewound_to
        run.latest = checkpoint
        if isinstance(value, str) and value in self._writers:
            run.writes[checkpoint] = value
        if rewound_to is not None:
            run.branch, run.rewound = set(), checkpoint
        while checkpoint is not None and checkpoint not in run.branch:
            run.branch.add(checkpoint)
            checkpoint = run.follows[checkpoint]

    def forked(self, source, id, to):
        original, run = self.runs[source], self.runs[id]
        vars(run).update({name: copy.copy(value) for name, value in vars(original).items()})
        run.returned, run.sites = copy.deepcopy((original.returned, original.sites))
        run.holder = None
        self.stored(id, None, run.latest + 1, rewound_to=to)

    def refused(self, execution):
        """The execution has been told that its lease is gone."""
        self._told.add(execution)

    # What callers saw.

    def asked(self, id, execution, call, argument, *, leaving):
        """A task that is `leaving` its worker may take any path, since its calls do not start."""
        run = self.runs[id]
        run.sites[call.declared.name].add(call.site)
        known = run.known(call.site)
        if known and execution is run.holder and known.argument != argument and not leaving:
            raise Violation(SAME_PATH, f"{id} reached site {call.site} by another path.")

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
        self._check_origin(run, call, argument, outcome, what)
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
                Returned(argument, outcome, max(checkpoint, needs, run.rewound))
            )
        if at_top and not call.blocking:
            if checkpoint < self._reached.get(execution, 0):
                raise Violation(SAME_PATH, f"{what} out of the order of the checkpoints.")
            self._reached[execution] = checkpoint

    def _check_origin(self, run, call, argument, outcome, what):
        how, value = outcome
        if how != "returned":
            return
        if call.declared.kind in ("step", "effect"):
            if self._origins.get(value) != (call.declared.name, argument):
                raise Violation(SAME_PATH, f"{what}, which is another call's.")
        elif call.declared.kind == "signal":
            for site in run.returned:
                if site != call.site and (other := run.known(site)) and other.outcome == outcome:
                    raise Violation(NEVER_AGAIN, f"{what}, a signal that site {site} has had.")

    # What bodies saw.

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
        self._origins[token] = call.declared.name, argument
        if call.declared.workspace and call.declared.kind == "step":
            self._writers.add(token)
        return token

    def read_files(self, id, execution, files):
        run = self.runs[id]
        expected = [token for checkpoint, token in run.writes.items() if checkpoint in run.branch]
        if execution is run.holder and files != expected:
            raise Violation(FILES, f"{id} has the files {files}, and not {expected}.")

    # The outside world. A fork has its own copy, since it is not promised to learn of the other's.

    def sent(self, id, execution, declared, key, token):
        """An effect's request has arrived. Returns the reply."""
        run = self.runs[id]
        if declared.idempotent and key in run.received:
            return run.received[key]
        run.received.setdefault(key, token)
        # The next worker waits one lease for a frozen one, and no longer.
        late = (
            execution is not run.holder and self._now() >= self._lost_at[execution] + self._lease_s
        )
        if not (late and declared.reconcile):
            run.happened[declared.name] += 1
        if run.happened[declared.name] > len(run.sites[declared.name]):
            raise Violation(EFFECTS, f"{declared.name} of {id} has happened again, as {token}.")
        return token

    def receipt(self, id, key):
        """The reply that the request with this key got, if there was one."""
        return self.runs[id].received.get(key)

    # What a person saw.

    def cancelled(self, id):
        self.runs[id].cancelled = True

    def stopped(self, id, status, reason, *, code_changed):
        if reason == "diverged" and not code_changed:
            raise Violation(SAME_PATH, f"{id} is parked as diverged, with unchanged code.")
        if status == "cancelled" and not self.runs[id].cancelled:
            raise Violation(NOT_STUCK, f"{id} is cancelled, though nobody asked for that.")

    def finished(self, statuses):
        """The faults have long stopped, and a person has typed every command that was offered."""
        for id, status in statuses.items():
            if status not in ("done", "cancelled"):
                raise Violation(NOT_STUCK, f"{id} is still {status}, and offers no command.")
