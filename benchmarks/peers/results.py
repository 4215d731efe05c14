"""Every trial's figures, as they are saved in JSON, and the medians that are drawn from them."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.peers.job import Job
from benchmarks.peers.systems import PEERS

_TITLES = {
    "floor": "Bare database",
    "langgraph": "LangGraph",
    "dbos": "DBOS",
    "absurd": "Absurd",
    "temporal": "Temporal dev server",
    "sqlite": "SQLite",
    "postgres": "PostgreSQL",
}
# The figure that decides which of a system's styles counts. Other measurements try only one.
_DECIDES = {"step": ("ms", min), "rate": ("rate", max), "history": ("restart_ms", min)}


def label(job: Job) -> str:
    return f"{job.system}/{job.database}"


def title(row: str) -> str:
    return ", ".join(_TITLES.get(part, part) for part in row.split("/"))


def number(value: float | str | None) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.{1 if value >= 10 else 2}f}"
    return "-" if value is None else str(value)


@dataclass
class Results:
    machine: str
    sizes: dict[str, float]
    systems: dict[str, str]
    # By measurement, row and style: the figures of each trial.
    trials: dict[str, dict[str, dict[str, list[dict]]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def add(self, name: str, row: str, style: str, figures: dict) -> None:
        self.trials.setdefault(name, {}).setdefault(row, {}).setdefault(style, []).append(figures)

    def rows(self, name: str) -> list[str]:
        return list(self.trials.get(name, {}))

    def style(self, name: str, row: str) -> str | None:
        """The one that did best in the first round, where each had one trial."""
        styles = self.trials.get(name, {}).get(row, {})
        if len(styles) < 2:
            return next(iter(styles), None)
        figure, best = _DECIDES[name]
        return best(styles, key=lambda style: styles[style][0][figure])

    def samples(self, name: str, row: str, figure: str) -> list:
        trials = self.trials.get(name, {}).get(row, {}).get(self.style(name, row), [])
        return [trial[figure] for trial in trials if trial[figure] is not None]

    def value(self, name: str, row: str, figure: str) -> float | str | None:
        samples = self.samples(name, row, figure)
        return statistics.median(samples) if samples else None

    def best_peer(self, name: str, figure: str, best: Callable, database: str = "") -> str | None:
        rows = [row for row in self.rows(name) if row.startswith(PEERS) and row.endswith(database)]
        return best(rows, key=lambda row: self.value(name, row, figure), default=None)
