"""The `run` and `agent` verbs, which execute a run in the foreground or queue it."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from outlast.cli import output
from outlast.cli.connection import with_run
from outlast.cli.formatting import report_status
from outlast.cli.handing_back import how_to_apply, how_to_fetch
from outlast.cli.options import (
    Budget,
    Deadline,
    Input,
    Json,
    Labels,
    StartAt,
    Target,
    keyword_arguments,
    parse_budget,
    parse_deadline,
    text_flag,
)
from outlast.runtime.settings import Settings
from outlast.state.errors import OutlastError, RunNotFound, UsageError
from outlast.state.json_text import as_json_text
from outlast.state.labels import parse_labels

if TYPE_CHECKING:
    from outlast.runtime.service import Options, RunService
    from outlast.state.history import History
    from outlast.state.sandbox import Ram

Id = Annotated[str, text_flag("--id", "RUN", "The run's ID: any ordinary text.")]
Source = Annotated[
    str | None, text_flag("--source", "DIR", "Copied into the workspace once, at creation.")
]
WithIgnored = Annotated[bool, Option("--with-ignored", help="Also copy what git ignores there.")]
Image = Annotated[
    str | None,
    text_flag("--image", "IMAGE", "The run's own root: python:3.12, a directory or a tar file."),
]
SaveRam = Annotated[
    str | None,
    text_flag("--ram", "WHEN", "Save services' memory at each pause or call. Needs gvisor."),
]
Constraints = Annotated[
    list[str] | None,
    text_flag("--constraint", "TEXT", "A rule that always holds. May be repeated."),
]
Priority = Annotated[int, Option("--priority", metavar="N", help="A higher one is taken first.")]
Detach = Annotated[bool, Option("--detach", help="Only queue the run.")]


def run(
    settings: Settings,
    target: Target,
    id: Id,
    input: Input = None,
    source: Source = None,
    with_ignored: WithIgnored = False,
    image: Image = None,
    ram: SaveRam = None,
    priority: Priority = 0,
    goal: Annotated[str | None, text_flag("--goal", "TEXT", "What the run is for.")] = None,
    constraints: Constraints = None,
    budget: Budget = None,
    deadline: Deadline = None,
    labels: Labels = None,
    start_at: StartAt = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Run or resume a task, and print its result as JSON."""
    from outlast.cli.foreground.run import ForegroundRun
    from outlast.cli.loading import load_task

    arguments = None if input is None else keyword_arguments(input)
    options = _sandbox_options(source, with_ignored, image, ram)
    options |= _run_options(goal, constraints, budget, deadline, labels, start_at, priority)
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
    image: Image = None,
    ram: SaveRam = None,
    priority: Priority = 0,
    network: Annotated[bool, Option("--network", help="Let commands reach the network.")] = False,
    allow_net: Annotated[
        list[str] | None,
        text_flag("--allow-net", "HOST", "Let commands reach only this host. May be repeated."),
    ] = None,
    env: Annotated[
        list[str] | None,
        text_flag("--env", "NAME", "A variable for commands, masked in output. May be repeated."),
    ] = None,
    constraints: Constraints = None,
    budget: Budget = None,
    deadline: Deadline = None,
    labels: Labels = None,
    start_at: StartAt = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Run or resume the built-in coding agent."""
    options = _sandbox_options(source, with_ignored, image, ram)
    options |= _run_options(goal, constraints, budget, deadline, labels, start_at, priority)
    hosts = _network(settings, network, allow_net)
    history = _check_agent(settings, id, goal, env or [])
    if history is None and source is None:
        output.tell("The agent starts with no files. To give it a project, add --source DIRECTORY.")

    from outlast.agent.coding import agent_for_command
    from outlast.cli.foreground.run import ForegroundRun

    task = agent_for_command(model, hosts, env, history)
    foreground = ForegroundRun(
        settings, id, task, None if goal is None else {"goal": goal}, options
    )
    if detach:
        report_status(foreground.queue(), json)
        return
    answer = foreground.execute()
    output.show(answer if sys.stdout.isatty() and not json else as_json_text(answer))
    output.tell(how_to_apply(settings, id, source))
    with suppress(OutlastError):  # The run has succeeded, even if its first files are pruned.
        if with_run(settings, id, lambda run: run.has_committed()):
            output.tell(how_to_fetch(settings, id, source))


def _network(settings: Settings, everywhere: bool, hosts: list[str] | None) -> bool | list[str]:
    if everywhere and hosts:
        raise UsageError("--network allows every host. Give either that or --allow-net.")
    if hosts and settings.sandbox == "none":
        raise UsageError("--allow-net needs a sandbox. Repeat the command without --sandbox none.")
    return hosts or everywhere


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


def _sandbox_options(
    source: str | None, with_ignored: bool, image: str | None, ram: str | None
) -> "Options":
    if source == "":  # An unset shell variable must not copy the current directory.
        raise UsageError("--source is empty. Name a directory, or leave the flag out.")
    return {
        "source": source,
        "with_ignored": with_ignored,
        "image": image,
        "ram": cast("Ram | None", ram),  # Creating the run checks it.
    }


def _run_options(
    goal: str | None,
    constraints: list[str] | None,
    budget: list[str] | None,
    deadline: str | None,
    labels: list[str] | None,
    start_at: str | None,
    priority: int,
) -> "Options":
    return {
        "goal": goal,
        "constraints": constraints,
        "budget": parse_budget(budget),
        "deadline": parse_deadline(deadline),
        "labels": parse_labels(labels),
        "start_at": parse_deadline(start_at, "--start-at"),
        "priority": priority,
    }
