"""Breaks the real code, one line at a time, to show that the model would notice."""

import inspect
import textwrap
from contextlib import suppress

import pytest

from outlast.runtime import journal
from outlast.runtime.journal import Journal
from outlast.runtime.requests import rewinding
from outlast.runtime.scheduling.past import Past
from outlast.runtime.scheduling.scheduler import Scheduler
from outlast.state import inheritance
from outlast.state.call import Call
from outlast.state.history import History
from outlast.state.ledger import Ledger
from tests.simulation import model
from tests.simulation.driver import KnownLimit
from tests.simulation.simulation import Simulation

MOST_SCENARIOS = 2000

DEFECTS = {
    "a commit's reply also vouches for the next commit": (
        model.NEVER_AGAIN,
        Journal._sent,
        ("commit.previous + len(commit.entries)", "self._seq"),
    ),
    "a new attempt reruns the calls inside it": (
        model.NEVER_AGAIN,
        Call.reusable.fget,
        ("return self.result", "return None"),
    ),
    "a failed step's files are not rolled back": (
        model.FILES,
        Scheduler._close_files,
        ('"roll back"', '"leave"'),
    ),
    "a branch that was left keeps its snapshot": (
        model.FILES,
        History._apply,
        ("if present and (snapshot", "if (snapshot"),
    ),
    "every effect in doubt is sent again": (
        model.EFFECTS,
        Scheduler._advance_effect,
        ("call.definition.idempotent", "True"),
    ),
    "an effect that was cut off counts as not done": (
        model.EFFECTS,
        Ledger.doubt_started,
        ('"in_doubt"', '"not_done"'),
    ),
    "a silent worker is taken for dead": (
        model.EFFECTS,
        journal._how_it_stopped,
        ("may_act=not is_dead", "may_act=False"),
    ),
    "continue_with forgets what is left behind in later generations": (
        model.EFFECTS,
        inheritance.for_later_generations,
        ("effect.call.epoch > epoch", "False"),
    ),
    "a child that a fork spawns again starts with no ledger": (
        model.FAMILY,
        inheritance.for_child,
        ("latest(entries).values()", "()"),
    ),
    "an effect that is left behind answers a call of any generation": (
        model.FAMILY,
        Ledger.free,
        ("e.call.epoch == self.epoch", "True"),
    ),
    "a preview leaves out the children's effects": (
        model.FAMILY,
        rewinding.preview,
        ("effects + effects_below", "effects"),
    ),
    "a new effect is not held while replay is in its past": (
        model.DEPLOYS,
        Past.holds_effects,
        ("return any(self.ahead_of(seq))", "return False"),
    ),
    "patched is True for turns that are over": (
        model.SAME_PATH,
        Scheduler.patched,
        ("answer = not any(", "answer = True or any("),
    ),
    "patched is False in any run that has been resumed": (
        model.DEPLOYS,
        Scheduler.patched,
        ("answer = not any(", "answer = not frame.past and not any("),
    ),
    "a cancel falls on a step that was added in the past": (
        model.DEPLOYS,
        Scheduler._ahead_of_added_step,
        ("past and is_plain", "False and is_plain"),
    ),
    "a refused commit counts as durable": (
        model.ONE_WORKER,
        Journal._sent,
        ("if error:", "if False:"),
    ),
    "a worker goes on after it has lost its lease": (
        model.ONE_WORKER,
        Scheduler.abort,
        ("if isinstance(error, LeaseLost):", "if isinstance(error, LeaseLost):\n        return"),
    ),
    "a suspended run has no time to wake at": (
        model.NOT_STUCK,
        Scheduler._suspend_if_idle,
        ("wake_at=self.wake_at()", "wake_at=None"),
    ),
    "an effect is sent without asking its limit": (
        model.LIMITS,
        Scheduler._send_effect,
        ("not call.definition.limits or", "True or"),
    ),
    "a retry counts as the start that its first attempt was given": (
        model.LIMITS,
        Scheduler._after_body,
        ("if call.needs:", "if False:"),
    ),
    "a held call does not hear that its turn has come": (
        model.NOT_STUCK,
        Scheduler.place_offered,
        ("(WAITING, DELAYED)", "(WAITING,)"),
    ),
    "a parent forgets the news of its child": (
        model.NOT_STUCK,
        History._apply,
        ("self.word_of_children[entry.name] = entry.seq", "pass"),
    ),
    "replay does not wait for a record that is yet to be asked for": (
        model.SAME_PATH,
        Scheduler._reserve_turn,
        ("frame.add_turn(record.checkpoint or 0, call)", "pass"),
    ),
}


def plant(monkeypatch, function, old, new):
    """Gives a function the code of a copy of its source, in which `old` is replaced."""
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1, (
        f"{function.__qualname__} no longer has {old!r} exactly once. "
        "Plant this defect where that code has gone."
    )
    names = {}
    exec(source.replace(old, new), function.__globals__, names)
    copy = names[function.__name__]
    monkeypatch.setattr(function, "__code__", getattr(copy, "fget", copy).__code__)


def broken_guarantee(seed):
    try:
        with suppress(KnownLimit):
            Simulation(seed).run()
    except model.Violation as violation:
        return violation.guarantee
    return None


@pytest.mark.parametrize("defect", DEFECTS)
def test_the_model_catches_a_planted_defect(defect, monkeypatch):
    guarantee, function, substitution = DEFECTS[defect]

    with monkeypatch.context() as planted:
        plant(planted, function, *substitution)
        seeds = (seed for seed in range(MOST_SCENARIOS) if broken_guarantee(seed) == guarantee)
        seed = next(seeds, None)

    assert seed is not None, f"No scenario broke the guarantee {guarantee!r}."
    assert broken_guarantee(seed) is None
