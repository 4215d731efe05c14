"""The recovery report. These fields are public, as attributes and as JSON."""

from typing import Literal

from pydantic import BaseModel


class Trial(BaseModel):
    scenario: str
    boundary: str
    checkpoint: int | None
    """The run's latest checkpoint when its worker was stopped."""
    signal: str | None
    restart_delay_s: float
    first_action: str | None
    redone_s: float
    progress: float
    """The share of the clean run's calls that were kept across the stop."""
    effects_checked: list[str]
    outcome: Literal["resumed", "asked", "failed"]
    problems: list[str]
    notes: list[str] = []
    """What was seen but is no failure."""
    advice: list[str] = []
    """The likely cause of each kind of problem, and its fix."""
    repeat: str = ""


class DrillReport(BaseModel):
    passed: bool
    seed: int
    trials: list[Trial]
    task: str
    strict: bool
    ignored: list[str]
    """What differs even between two clean runs."""
    seconds: float


def fails(trial: Trial, strict: bool) -> bool:
    """Whether this trial fails the drill. Under `strict`, having to ask is a failure too."""
    return trial.outcome == "failed" or (strict and trial.outcome == "asked")


def failures(report: DrillReport) -> list[Trial]:
    return [trial for trial in report.trials if fails(trial, report.strict)]
