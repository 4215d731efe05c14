"""One function for each group of targets. Each measures both versions, and yields its rows."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import baseline
from benchmarks.peers import systems, trials
from benchmarks.peers.job import Job
from benchmarks.peers.lab import NO_TELEMETRY, Lab, TrialFailed
from benchmarks.peers.measurements import Measurements
from benchmarks.peers.results import Results, number, title
from tests.support.servers import Postgres

VERSIONS = ("outlast", "baseline")
DATABASES = ("sqlite", "postgres")
PATIENCE_S = 600


class Sizes(NamedTuple):
    peers: trials.Sizes = trials.Sizes()
    messages: tuple[int, int] = (10, 1000)
    children: tuple[int, int] = (100, 2000)
    signals: tuple[int, int] = (100, 10_000)
    listeners: int = 200
    idle_s: float = 4
    turns: int = 1000


QUICK = Sizes(trials.QUICK, (5, 20), (6, 20), (10, 100), listeners=3, idle_s=1, turns=20)


class Row(NamedTuple):
    what: str
    figure: float
    sign: str  # "<=" or ">="
    target: float
    ours: str
    baseline: str

    @property
    def is_met(self) -> bool:
        return self.figure <= self.target if self.sign == "<=" else self.figure >= self.target


def cpu(sizes: Sizes) -> Iterator[Row]:
    results, modes = Results("", {}, {}), ("loop", "budget")
    with Lab() as lab:
        for mode in modes * sizes.peers.rounds:
            for version in VERSIONS:
                job = Job(version, "sqlite", "async", mode=mode)
                results.add(mode, version, job.style, trials.cpu(lab, sizes.peers, job))
    for mode, what, target in ("loop", "a plain step", 1 / 2), ("budget", "a charged step", 1 / 3):
        ours, old = (results.value(mode, version, "us") for version in VERSIONS)
        what = f"CPU of {what} among {sizes.peers.runs} runs / {baseline.COMMIT}'s"
        yield Row(what, ours / old, "<=", target, f"{ours:.0f} µs", f"{old:.0f} µs")


def step(sizes: Sizes) -> Iterator[Row]:
    results = _contest(sizes, Measurements.step)
    peer = results.best_peer("step", "ms", min)
    theirs = results.value("step", peer, "ms")
    for database, target in zip(DATABASES, (3, 1.5), strict=True):
        ours, old = (results.value("step", f"{each}/{database}", "ms") for each in VERSIONS)
        what = f"Step p50: {title(peer)} ({number(theirs)} ms) / ours on {title(database)}"
        yield Row(what, theirs / ours, ">=", target, f"{number(ours)} ms", f"{number(old)} ms")


def rate(sizes: Sizes) -> Iterator[Row]:
    results = _contest(sizes, Measurements.rate)
    peer = results.best_peer("rate", "rate", max)
    theirs = results.value("rate", peer, "rate")
    for database, target in zip(DATABASES, (8, 6), strict=True):
        ours, old = (results.value("rate", f"{each}/{database}", "rate") for each in VERSIONS)
        what = f"Steps/s: ours on {title(database)} / {title(peer)} ({number(theirs)})"
        yield Row(what, ours / theirs, ">=", target, number(ours), number(old))


def _contest(sizes: Sizes, measure: Callable[[Measurements], None]) -> Results:
    results = Results("", {}, {})
    with Lab() as lab:
        measure(Measurements(lab, sizes.peers, (*VERSIONS, *systems.PEERS), results))
    if results.failures:
        raise TrialFailed("\n".join(results.failures))
    return results


def chat(sizes: Sizes) -> Iterator[Row]:
    ours, old = (_on_new_store(version, "chat", *sizes.messages) for version in VERSIONS)
    yield _growth("A chat's message {1:,} / message {0}".format(*sizes.messages), 2, ours, old)


def children(sizes: Sizes) -> Iterator[Row]:
    ours, old = ([_on_new_store(each, "children", n) for n in sizes.children] for each in VERSIONS)
    what = "CPU of a child's end among {1:,} / among {0}".format(*sizes.children)
    yield _growth(what, 3, ours, old)


def signals(sizes: Sizes) -> Iterator[Row]:
    ours, old = ([_on_new_store(each, "signals", n) for n in sizes.signals] for each in VERSIONS)
    what = "CPU of a signal to a run with {1:,} / with {0}".format(*sizes.signals)
    yield _growth(what, 3, ours, old)


def _growth(what: str, target: float, ours: list[float], old: list[float]) -> Row:
    """Compares the seconds that something takes at a large size with those at a small one."""
    pairs = (f"{number(1000 * large)} / {number(1000 * small)} ms" for small, large in (ours, old))
    return Row(what, ours[1] / ours[0], "<=", target, *pairs)


def idle(sizes: Sizes) -> Iterator[Row]:
    idlers = {0: "an idle worker", sizes.listeners: f"{sizes.listeners} log listeners"}
    with Postgres(log_statement="all") as server:
        for listeners, who in idlers.items():
            arguments = str(server.directory / "log"), listeners, sizes.idle_s
            ours, old = (_scenario(each, "idle", server.empty(), *arguments) for each in VERSIONS)
            yield Row(f"PostgreSQL statements/s of {who}", ours, "<=", 0, number(ours), number(old))


def agent(sizes: Sizes) -> Iterator[Row]:
    """Both versions resume a run that the first release recorded."""
    recording, seconds = recorded_agent(sizes.turns), {version: [] for version in VERSIONS}
    for version in VERSIONS * min(2, sizes.peers.rounds):
        with tempfile.TemporaryDirectory() as store:
            shutil.copytree(recording, store, dirs_exist_ok=True)
            seconds[version].append(_scenario(version, "agent", store, sizes.turns))
    ours, old = (min(seconds[version]) for version in VERSIONS)
    what = f"CPU to resume the agent at {sizes.turns:,} turns / {baseline.COMMIT}'s"
    yield Row(what, ours / old, "<=", 1 / 3, f"{number(ours)} s", f"{number(old)} s")


def recorded_agent(turns: int) -> Path:
    """A store with the agent's unfinished run. Recording takes minutes, so the store is kept."""
    kept = baseline.FOLDER / f"agent-{turns}"
    if not kept.exists():
        shutil.rmtree(draft := kept.with_suffix(".draft"), ignore_errors=True)
        _scenario("baseline", "agent", str(draft), turns)
        draft.rename(kept)
    return kept


def _on_new_store(version: str, name: str, *arguments: object) -> Any:
    with tempfile.TemporaryDirectory() as store:
        return _scenario(version, name, store, *arguments)


def _scenario(version: str, name: str, *arguments: object) -> Any:
    """Runs a function of scenarios.py in a new process, on one version of outlast."""
    command = [sys.executable, "-m", "benchmarks.core.scenarios", json.dumps([name, *arguments])]
    with tempfile.TemporaryDirectory() as home:
        variables = {"PATH": os.environ["PATH"], "HOME": home, **NO_TELEMETRY}
        variables |= baseline.environment() if version == "baseline" else {}
        options = {"env": variables, "cwd": baseline.ROOT, "timeout": PATIENCE_S}
        try:
            return json.loads(subprocess.check_output(command, **options))
        except subprocess.SubprocessError as error:
            raise TrialFailed(f"{version}: {error}") from None


GROUPS = {each.__name__: each for each in (cpu, step, rate, chat, children, signals, idle, agent)}
