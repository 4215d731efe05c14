"""The `drill` verb."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from outlast.cli import output
from outlast.cli.options import (
    Input,
    Json,
    Sandbox,
    Target,
    keyword_arguments,
    parse_json,
    text_flag,
)
from outlast.cli.progress_bars import trials_bar
from outlast.runtime.settings import Settings
from outlast.state.errors import UsageError

if TYPE_CHECKING:
    from outlast.drill.results import DrillReport

Flags = list[tuple[str, str | None]]
"""Each flag with its value as it was typed, or None if it was left out."""

_SCENARIOS = (
    "By default crash,deploy,oom,reload,drain. On request: zombie, lost-commit, double, power."
)


def drill(
    target: Target,
    input: Input = None,
    source: Annotated[
        str | None, text_flag("--source", "DIR", "Copied into each trial's workspace.")
    ] = None,
    world: Annotated[
        str | None,
        text_flag("--world", "FILE:FN", "A context manager that stands in for the outside world."),
    ] = None,
    scenario: Annotated[str | None, text_flag("--scenario", "A,B", _SCENARIOS)] = None,
    upgrade: Annotated[
        str | None, text_flag("--upgrade", "TASK", "The new code that deploy resumes on.")
    ] = None,
    stop: Annotated[
        str | None,
        text_flag("--stop", "COMMAND", "Your own way to stop a worker. It is given the pid."),
    ] = None,
    canned: Annotated[
        list[str] | None,
        text_flag("--canned", "NAME", "A step that answers from the clean run. May be repeated."),
    ] = None,
    recording: Annotated[
        str | None, text_flag("--recording", "FILE", "An export to take canned answers from.")
    ] = None,
    signals: Annotated[
        list[str] | None,
        text_flag("--signal", "NAME=JSON", "Sent to the run as it starts. May be repeated."),
    ] = None,
    sample: Annotated[
        int | None, text_flag("--sample", "N", "Try only this many boundaries, chosen at random.")
    ] = None,
    boundary: Annotated[
        str | None, text_flag("--boundary", "NAME", "Try only this one, as a report names it.")
    ] = None,
    seed: Annotated[
        int | None, text_flag("--seed", "S", "Fixes the sample, uuid() and the keys.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Fail a run that has to ask.")] = False,
    report: Annotated[
        str | None, text_flag("--report", "FILE", "Write JSON, or a page if it ends in .html.")
    ] = None,
    junit: Annotated[str | None, text_flag("--junit", "FILE", "Write JUnit XML.")] = None,
    sandbox: Sandbox = None,
    image: Annotated[str | None, text_flag("--image", "IMAGE", "Each trial's own root.")] = None,
    ram: Annotated[
        str | None, text_flag("--ram", "WHEN", "Save the services' memory: pause or call.")
    ] = None,
    json: Json = False,
) -> None:
    """Stop a task at every boundary, and check that it recovers."""
    from outlast.cli.drill.report_files import ReportFiles
    from outlast.drill import reports
    from outlast.drill.plan import CUSTOM, DEFAULT_SCENARIOS, seed_or_new

    seed = seed_or_new(seed)
    common: Flags = [("--input", input), ("--source", source), ("--world", world)]
    common += [*(("--canned", name) for name in canned or ()), ("--recording", recording)]
    common += [*(("--signal", text) for text in signals or ()), ("--sandbox", sandbox)]
    common += [("--image", image), ("--ram", ram)]
    own = {"deploy": ("--upgrade", upgrade), CUSTOM: ("--stop", stop)}
    _refuse_empty([*common, *own.values(), ("--report", report), ("--junit", junit)])
    # Checked now, or only the first worker would find the settings wrong.
    Settings.load(os.devnull, sandbox=sandbox, blobs="")
    files = ReportFiles(_absolute(report), _absolute(junit))
    options: dict[str, Any] = {
        "input": {} if input is None else keyword_arguments(input),
        "source": _absolute(source),
        "scenarios": DEFAULT_SCENARIOS if scenario is None else scenario.replace(",", " ").split(),
        "stop": stop,
        "canned": canned or (),
        "recording": _absolute(recording),
        "signals": [*map(_parse_signal, signals or ())],
        "sample": sample,
        "boundary": boundary,
        "seed": seed,
        "strict": strict,
        "sandbox": sandbox,
        "image": image,
        "ram": ram,
        "repeat": _repeat_command(target, [*common, ("--seed", str(seed))], own, strict),
    }
    found = _load_and_drill(target, upgrade, world, options)
    try:
        output.show(reports.as_json(found) if json else reports.as_text(found))
    finally:  # Even if nobody is reading.
        files.write(found)
    if not found.passed:
        raise Exit(1)


def _load_and_drill(
    target: str, upgrade: str | None, world: str | None, options: dict[str, Any]
) -> "DrillReport":
    from outlast.cli.drill.loading import load_drill_code
    from outlast.drill.drill import run_drill
    from outlast.drill.plan import Plan
    from outlast.drill.signals import exiting_on_sigterm

    with output.stdout_to_stderr(), exiting_on_sigterm():
        code = load_drill_code(target, upgrade, world)
        plan = Plan(load=code.load, upgrade=code.upgrade, world=code.world, **options)
        with trials_bar() as progress:
            return run_drill(plan, code.task, progress)


def _refuse_empty(flags: Flags) -> None:
    # An unset shell variable must not copy the current directory, or drop a part of the gate.
    for flag, value in flags:
        if value is not None and not value.strip():
            raise UsageError(f"{flag} is empty. Give it a value, or leave the flag out.")


def _absolute(place: str | None) -> Path | None:
    return None if place is None else Path(place).expanduser().absolute()


def _parse_signal(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise UsageError(f"""--signal takes NAME=JSON, such as 'reply="yes"', not {text!r}.""")
    return name, parse_json(f"--signal {name}", value)


def _repeat_command(
    target: str, common: Flags, own: dict[str, tuple[str, str | None]], strict: bool
) -> Callable[[str, str], str]:
    """Makes the function that gives the command to repeat one trial.

    `own` has the flags that only one scenario uses.
    """

    def repeat(scenario: str, boundary: str) -> str:
        flags = [*common, own.get(scenario, ("", None))]
        flags += [("--scenario", scenario), ("--boundary", boundary)]
        words = [word for flag, value in flags if value is not None for word in (flag, value)]
        return shlex.join(["outlast", "drill", target, *words, *["--strict"] * strict])

    return repeat
