"""The `check` verb."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from outlast._text import brief, count
from outlast.cli import output
from outlast.cli.connection import require_store
from outlast.cli.options import App, Json
from outlast.cli.progress_bars import progress_bar
from outlast.runtime.settings import Settings
from outlast.state.errors import UsageError
from outlast.state.json_text import as_json_text

if TYPE_CHECKING:
    from outlast.runtime.service.checks import CheckResult, ReplayCheck

_OUTCOMES = {
    "diverges": "would diverge",
    "fails": "would fail",
    "unsure": "could be checked only in part",
    "unknown_task": "would find no task",
}

Strict = Annotated[
    bool, Option("--strict", help="Also fail for a run that could not be checked in full.")
]


def check(settings: Settings, app: App = None, strict: Strict = False, json: Json = False) -> None:
    """Verify the store. With code, name the unfinished runs that it would break."""
    from outlast.cli.loading import load_registry
    from outlast.runtime.service.checks import check_replays, verify_store

    if strict and app is None:
        raise UsageError("--strict is about new code, so name that: outlast check app.py --strict")
    require_store(settings)
    with progress_bar() as progress:
        verdict = verify_store(settings, progress)
    report, lines = dict(verdict), [_verdict_text(verdict, settings)]
    if app is not None and verdict.ok:
        with output.stdout_to_stderr():
            # The agent replays alike on any model, and this one needs no key.
            replays = check_replays(settings, load_registry(app, model="test"))
        report |= {"ok": all(one.passes(strict=strict) for one in replays), "replays": replays}
        lines += _replay_lines(replays, app, strict)
    output.show(as_json_text(report, indent=2) if json else "\n".join(lines))
    if not report["ok"]:
        raise Exit(1)


def _replay_lines(replays: "list[ReplayCheck]", app: str, strict: bool) -> list[str]:
    lines = [
        f"{'Warning' if replay.passes(strict=strict) else 'Error'}: Run {replay.run!r} "
        f"{_OUTCOMES[replay.outcome]}. {brief(replay.message, 1000)}"
        for replay in replays
        if replay.outcome != "resumes"
    ]
    unfinished = count(len(replays), "unfinished run")
    counts = Counter[str](replay.outcome for replay in replays)
    summary = [f"{counts['resumes']:,} of {unfinished} would resume on {app}"]
    summary += [f"{counts[kind]:,} {words}" for kind, words in _OUTCOMES.items() if counts[kind]]
    return [*lines, "; ".join(summary) + "."]


def _verdict_text(verdict: "CheckResult", settings: Settings) -> str:
    if verdict.ok:
        holds = count(verdict.runs, "run")
        if verdict.pruned:
            holds += f", less {count(verdict.pruned, 'pruned snapshot')}"
        return f"The store at {settings.store} is sound. It holds {holds}."
    problems = (
        f"  {'the store' if problem.run is None else f'run {problem.run!r}'}: {problem.message}"
        for problem in verdict.problems
    )
    advice = (
        "Keep a copy of it, then restore it from a backup. "
        f"To save what a run still has: outlast files RUN DIR --at N{settings.flags}"
    )
    return "\n".join([f"The store at {settings.store} is damaged.", *problems, advice])
