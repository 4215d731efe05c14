"""`check`."""

from contextlib import closing
from typing import TYPE_CHECKING

from typer import Exit

from outlast.cli import output
from outlast.cli.bar import progress_bar
from outlast.cli.connection import has_store, no_store
from outlast.cli.options import Json
from outlast.runtime.settings import Settings
from outlast.state.errors import StoreDamaged, UsageError

if TYPE_CHECKING:
    from outlast.runtime.check import Verdict


def check(settings: Settings, json: Json = False) -> None:
    """Read every byte of the store, and name any damage."""
    if not has_store(settings):
        raise UsageError(no_store(settings))
    verdict = _verdict(settings)
    output.show(output.as_json_text(verdict, indent=2) if json else _words(verdict, settings))
    if not verdict.ok:
        raise Exit(1)


def _verdict(settings: Settings) -> "Verdict":
    from outlast.runtime.check import Problem, Verdict, check_store
    from outlast.runtime.upkeep.meter import Meter
    from outlast.store.store import Store

    try:
        with closing(Store(settings.store)) as store, progress_bar() as progress:
            return check_store(store, Meter(progress))
    except StoreDamaged as error:
        problem = Problem(
            run=None, message=f"Its database cannot be read: {error.__cause__ or error}"
        )
        return Verdict(ok=False, runs=0, problems=[problem])


def _words(verdict: "Verdict", settings: Settings) -> str:
    if verdict.ok:
        holds = output.count(verdict.runs, "run")
        if verdict.pruned:
            holds += f", less {output.count(verdict.pruned, 'pruned snapshot')}"
        return f"The store at {settings.store} is sound. It holds {holds}."
    problems = (
        f"  {'the store' if problem.run is None else f'run {problem.run!r}'}: {problem.message}"
        for problem in verdict.problems
    )
    advice = (
        "Keep a copy of that directory, then restore it from a backup. "
        f"To save what a run still has: outlast files RUN DIR --at N{settings.flags}"
    )
    return "\n".join([f"The store at {settings.store} is damaged.", *problems, advice])
