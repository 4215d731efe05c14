"""Prints the figures, and each target with whether it was met."""

import operator
import textwrap
from collections.abc import Iterator

from benchmarks.peers.results import Results, number, title
from benchmarks.peers.trials import FULL_LOAD, LIGHT_LOAD

OURS, OURS_ON_POSTGRES, FLOOR = "outlast/sqlite", "outlast/postgres", "floor/sqlite"
NIRVANA_P99_MS, NIRVANA_RATE = 12.4, 18_733  # Published, from other hardware and another workload.

_STEP, _RATE = (
    {"ms": "p50, ms", "syncs": "syncs a step"},
    {"rate": "steps/s", "syncs": "syncs a step"},
)
_PACED = {"ms": "p99 from when due, ms", "call_ms": "from the call, ms", "rate": "steps/s reached"}
_TABLES = {
    "step": ("One step of one run", _STEP),
    "rate": ("{runs} runs in one process", _RATE),
    "slow_step": ("One step of one run, with 2 ms added to each sync", _STEP),
    "slow_rate": ("{runs} runs in one process, with 2 ms added to each sync", _RATE),
    "paced": (f"{FULL_LOAD:,} steps/s offered", _PACED),
    "lightly_paced": (f"{LIGHT_LOAD:,} steps/s offered", _PACED),
    "peak": (
        f"outlast's best rate on SQLite. Nirvana publishes {NIRVANA_RATE:,}, on 8 vCPUs",
        {"rate": "steps/s"},
    ),
    "history": (
        "Process start to the first new step, {turns:,} steps in; bytes after {turns:,} turns",
        {"restart_ms": "restart, ms", "stored": "stored / raw"},
    ),
    "depth": (
        "Step {depth:,} against step 100",
        {"ratio": "ratio", "early_ms": "early, ms", "late_ms": "late, ms"},
    ),
    "agent": (
        "A turn with an instant model and tool, at turn 10 and at turn {turns:,}",
        {"early_ms": "early, ms", "late_ms": "late, ms"},
    ),
    "crash": (
        "After a SIGKILL in a step that edits a file, and one in a step that pays with no key",
        {"payments": "payments", "edits": "edits", "then": "then"},
    ),
}


def report(results: Results) -> None:
    print(results.machine)
    for name, about in results.systems.items():
        print(textwrap.fill(f"{title(name)}: {about}", 100, subsequent_indent="    "))
    for name, (heading, columns) in _TABLES.items():
        if results.rows(name):
            rows = [_row(results, name, row, list(columns)) for row in results.rows(name)]
            _table(heading.format(**results.sizes), [["", *columns.values(), "", ""], *rows])
    if targets := [*_against_others(results), *_on_its_own(results)]:
        _table("Targets, on SQLite unless they say otherwise", targets)
    for failure in results.failures:
        print(f"\nFAILED: {failure}")


def _row(results: Results, name: str, row: str, figures: list[str]) -> list[str]:
    samples = results.samples(name, row, figures[0])
    spread = f"{number(min(samples))} to {number(max(samples))}" if len(samples) > 1 else ""
    style = results.style(name, row) if name.endswith(("step", "rate", "history")) else ""
    values = [number(results.value(name, row, figure)) for figure in figures]
    return [title(row), *values, spread, style]


def _table(heading: str, rows: list[list[str]]) -> None:
    print(f"\n{heading}")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _verdict(what: str, found: float, sign: str, target: float, against: str = "") -> list[str]:
    met = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}[sign](found, target)
    return [what, number(found), f"{sign} {target:,g}", "met" if met else "MISSED", against]


def _against_others(results: Results) -> Iterator[list[str]]:
    """The best peer is the best on either database, unless the target names one."""
    quickest, busiest = results.best_peer("step", "ms", min), results.best_peer("rate", "rate", max)
    on_postgres = results.best_peer("rate", "rate", max, "postgres")
    soonest = results.best_peer("history", "restart_ms", min)
    for what, name, figure, over, under, sign, target in (
        ("step p50, best peer / ours", "step", "ms", quickest, OURS, ">=", 3),
        ("step p50, ours / floor", "step", "ms", OURS, FLOOR, "<=", 1.6),
        ("steps/s, ours / best peer", "rate", "rate", OURS, busiest, ">=", 12),
        ("steps/s, ours / floor", "rate", "rate", OURS, FLOOR, ">=", 0.7),
        (
            "the same, PostgreSQL / best peer",
            "rate",
            "rate",
            OURS_ON_POSTGRES,
            on_postgres,
            ">=",
            5,
        ),
        ("restart, ours / best peer", "history", "restart_ms", OURS, soonest, "<=", 0.5),
    ):
        values = [results.value(name, row, figure) for row in (over, under)]
        if all(values):
            other = under if over.startswith("outlast") else over
            yield _verdict(what, values[0] / values[1], sign, target, title(other))


def _on_its_own(results: Results) -> Iterator[list[str]]:
    for what, name, figure, sign, target, note in (
        ("commit p99, ms", "paced", "ms", "<", NIRVANA_P99_MS, "from when each step was due"),
        ("steps/s reached meanwhile", "paced", "rate", ">=", 0.99 * FULL_LOAD, "1% allowed"),
        ("stored / raw", "history", "stored", "<=", 1, ""),
        ("late step / early step", "depth", "ratio", "<=", 1.1, "10% allowed for noise"),
    ):
        if found := results.value(name, OURS, figure):
            yield _verdict(what, found, sign, target, note)
    if syncs := {
        row: results.value("slow_step", row, "syncs") for row in results.rows("slow_step")
    }:
        fewest = min(syncs, key=syncs.get)
        # A step can straddle either end of the count.
        yield _verdict("fewest syncs a step, one run", syncs[fewest], ">=", 0.9, title(fewest))
