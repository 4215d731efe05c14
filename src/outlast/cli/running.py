"""The `run` and `agent` verbs, which execute a run in the foreground or queue it."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from outlast.cli import output
from outlast.cli.connection import with_run
from outlast.cli.formatting import report_status
from outlast.cli.options import (
    Budget,
    Deadline,
    Input,
    Json,
    Target,
    keyword_arguments,
    parse_budget,
    parse_deadline,
    text_flag,
)
from outlast.runtime.settings import Settings
from outlast.state.errors import RunNotFound, UsageError
from outlast.state.json_text import as_json_text

if TYPE_CHECKING:
    from outlast.runtime.service import Options, RunService
    from outlast.state.history import History

APPLY_EXACTLY = (
    "--git-dir=/dev/null -c core.autocrlf=false -c core.attributesFile= apply --whitespace=nowarn"
)
"""Has git apply a patch to the bytes on disk, which are what the patch compares.

In a repository git would first convert each file by its attributes, would expect its own hash, and
in a subdirectory would skip every file in silence. The rest turns off the user's own conversions.
"""

Id = Annotated[str, text_flag("--id", "RUN", "The run's ID: any ordinary text.")]
Source = Annotated[
    str | None, text_flag("--source", "DIR", "Copied into the workspace once, at creation.")
]
WithIgnored = Annotated[bool, Option("--with-ignored", help="Also copy what git ignores there.")]
Constraints = Annotated[
    list[str] | None,
    text_flag("--constraint", "TEXT", "A rule that always holds. May be repeated."),
]
Detach = Annotated[bool, Option("--detach", help="Only queue the run.")]


def run(
    settings: Settings,
    target: Target,
    id: Id,
    input: Input = None,
    source: Source = None,
    with_ignored: WithIgnored = False,
    goal: Annotated[str | None, text_flag("--goal", "TEXT", "What the run is for.")] = None,
    constraints: Constraints = None,
    budget: Budget = None,
    deadline: Deadline = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Run or resume a task, and print its result as JSON."""
    from outlast.cli.foreground.run import ForegroundRun
    from outlast.cli.loading import load_task

    arguments = None if input is None else keyword_arguments(input)
    options = _options(source, with_ignored, goal, constraints, budget, deadline)
    with output.stdout_to_stderr():
        foreground = ForegroundRun(settings, id, load_task(target), arguments, options)
        outcome = foreground.queue() if detach else foreground.execute()
    if detach:
        report_status(outcome, json)
    else:
        output.show_json(outcome, indent=None)


def agent(
    settings: Settings,
    id: Id,
    model: Annotated[
        str,
        text_flag("--model", "NAME", "Such as anthropic:claude-sonnet-5-5. May change on resume."),
    ],
    goal: Annotated[
        str | None, Argument(metavar="GOAL", help="What to do. May be left out on resume.")
    ] = None,
    source: Source = None,
    with_ignored: WithIgnored = False,
    network: Annotated[bool, Option("--network", help="Let commands reach the network.")] = False,
    env: Annotated[
        list[str] | None,
        text_flag("--env", "NAME", "A variable that commands see. May be repeated."),
    ] = None,
    constraints: Constraints = None,
    budget: Budget = None,
    deadline: Deadline = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Run or resume the built-in coding agent."""
    options = _options(source, with_ignored, goal, constraints, budget, deadline)
    history = _check_agent(settings, id, goal, env or [])

    from outlast.agent.coding import agent_for_command
    from outlast.cli.foreground.run import ForegroundRun

    task = agent_for_command(model, network, env, history)
    foreground = ForegroundRun(
        settings, id, task, None if goal is None else {"goal": goal}, options
    )
    if detach:
        report_status(foreground.queue(), json)
        return
    answer = foreground.execute()
    output.show(answer if sys.stdout.isatty() and not json else as_json_text(answer))
    output.tell(_how_to_apply(settings, id, source))


def _how_to_apply(settings: Settings, id: str, source: str | None) -> str:
    diff = f"outlast diff {shlex.quote(id)} --patch{settings.flags}"
    directory = [] if source in (None, ".") else ["-C", str(source)]
    apply = f"{shlex.join(['git', *directory])} {APPLY_EXACTLY}"
    where = " in the source directory" if source is None else ""
    return f"See its changes: {diff}\nApply them{where}: {diff} | {apply}"


def _check_agent(settings: Settings, id: str, goal: str | None, env: list[str]) -> "History | None":
    """Refuses bad arguments before the slow import of the agent. Returns the run's history."""
    if goal is not None and not goal.strip():
        raise UsageError('The goal is empty. Say what to do: outlast agent "Fix the tests" ...')
    if any("=" in name for name in env):
        raise UsageError("--env takes a name alone. Set its value in the environment instead.")
    try:
        return with_run(settings, id, _history_of)
    except RunNotFound as error:
        if goal is None:
            raise UsageError(f"A new run needs a goal. {error}") from None
        return None


async def _history_of(run: "RunService") -> "History":
    return (await run.report(await run.row())).history


def _options(
    source: str | None,
    with_ignored: bool,
    goal: str | None,
    constraints: list[str] | None,
    budget: list[str] | None,
    deadline: str | None,
) -> "Options":
    if source == "":  # An unset shell variable must not copy the current directory.
        raise UsageError("--source is empty. Name a directory, or leave the flag out.")
    return {
        "source": source,
        "with_ignored": with_ignored,
        "goal": goal,
        "constraints": constraints,
        "budget": parse_budget(budget),
        "deadline": parse_deadline(deadline),
    }
