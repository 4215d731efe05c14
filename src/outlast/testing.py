"""For a test suite: the drill as a function, and a client with a virtual clock."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from outlast._scratch import ScratchClient
from outlast.drill.drill import run_drill
from outlast.drill.plan import DEFAULT_SCENARIOS, Plan, World, seed_or_new
from outlast.drill.reports import describe_failures
from outlast.drill.results import DrillReport
from outlast.runtime.declaring.task import Job, Task
from outlast.runtime.service import task_and_input
from outlast.runtime.settings import Place
from outlast.state.sandbox import Ram

__all__ = ["DrillFailed", "ScratchClient", "drill"]


class DrillFailed(AssertionError):
    """A trial failed. `report` has every trial."""

    def __init__(self, report: DrillReport) -> None:
        super().__init__(describe_failures(report))
        self.report = report


def drill(
    job: Job[Any],
    world: World | None = None,
    *,
    source: Place | None = None,
    scenarios: Sequence[str] = DEFAULT_SCENARIOS,
    upgrade: Task[..., Any] | None = None,
    stop: str | None = None,
    canned: Sequence[str] = (),
    recording: Place | None = None,
    signals: Mapping[str, Any] | Sequence[tuple[str, Any]] = (),
    sample: int | None = None,
    boundary: str | None = None,
    seed: int | None = None,
    strict: bool = False,
    sandbox: str | None = None,
    image: Place | None = None,
    ram: Ram | None = None,
) -> DrillReport:
    """Stop a real worker at each boundary of the job, in each scenario, and check the recovery.

    Returns the report, or raises `DrillFailed`. The options are those of `outlast drill`.
    """
    __tracebackhide__ = True
    task, input = task_and_input(job)
    seed = seed_or_new(seed)
    plan = Plan(
        load=lambda: task,
        input=input,
        source=None if source is None else Path(source),
        world=world,
        scenarios=_several(scenarios),
        upgrade=None if upgrade is None else lambda: upgrade,
        stop=stop,
        canned=_several(canned),
        recording=None if recording is None else Path(recording),
        signals=[*signals.items()] if isinstance(signals, Mapping) else signals,
        sample=sample,
        boundary=boundary,
        seed=seed,
        strict=strict,
        sandbox=sandbox,
        image=image,
        ram=ram,
        repeat=lambda scenario, at: f"scenarios=[{scenario!r}], boundary={at!r}, seed={seed}",
    )
    report = run_drill(plan, task)
    if not report.passed:
        raise DrillFailed(report)
    return report


def _several(names: Sequence[str]) -> Sequence[str]:
    return names.split(",") if isinstance(names, str) else names
