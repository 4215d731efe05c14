"""The budgets and deadlines that bind a run: its own, and its ancestors'."""

from collections.abc import Sequence
from typing import NamedTuple


class Deadline(NamedTuple):
    at: float
    owner: str
    """The ID of the run that the deadline was set on."""


class ExhaustedBudget(NamedTuple):
    owner: str
    unit: str
    spent: float


class Limits(NamedTuple):
    deadline: Deadline | None = None
    """The earliest deadline."""
    exhausted: Sequence[ExhaustedBudget] = ()
