"""Prints a run's progress on stderr, from its log."""

import asyncio
import logging
import math
import shlex
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from outlast._text import brief, count, local_time
from outlast.cli.foreground.command_output import OutputLines
from outlast.cli.foreground.prompts import Prompter
from outlast.cli.output import tell
from outlast.runtime.service import RunRow, RunService, Service
from outlast.state.call import Call
from outlast.state.entries import Status, WaitFor, call_id
from outlast.state.errors import StoreError
from outlast.state.json_text import as_json_text
from outlast.state.report import moment
from outlast.state.sandbox import OUTPUT
from outlast.state.task_state import LogLine

POLL_S = 0.1
HEAD_START_PER_ENTRY_S = 1e-4
SLOW = timedelta(seconds=1)
"""A call that has run for this long is shown before it ends."""
BURST, LINES_PER_S = 30, 1
"""Routine lines beyond this allowance are counted, not shown."""
OUTPUT_LINES = 20
"""How many last lines of each piece of a command's output are shown. The rest are counted."""
CHILDREN_S = 5.0
"""The least time between two lines about children."""

_CAUSES = {
    "crash": ", after a crash",
    "lease_expired": ", after its worker went silent",
    "drain": ", after a clean stop",
}
_ENDINGS = frozenset({"done", "failed", "parked", "paused", "cancelled", "queued"})


@contextmanager
def showing_progress(service: Service, run: RunService, row: RunRow) -> Iterator[None]:
    """Shows progress and prompts during the block, from a thread: a step may block the loop."""
    follower = _LogFollower(service, run, row)
    thread = threading.Thread(target=lambda: asyncio.run(follower.follow()), daemon=True)

    def is_not_in_the_runs_log(record: logging.LogRecord) -> bool:
        """Drops what the progress lines say anyway."""
        return getattr(record, "in_log_of", None) != run.id

    logging.getLogger("outlast").addFilter(is_not_in_the_runs_log)
    thread.start()
    try:
        yield
    finally:
        follower.stopped.set()
        thread.join()
        logging.getLogger("outlast").removeFilter(is_not_in_the_runs_log)


class _LogFollower:
    """Polls the run and its descendants, and feeds the progress lines and the prompts."""

    def __init__(self, service: Service, run: RunService, row: RunRow) -> None:
        self.stopped = threading.Event()
        self._service, self._run, self._row, self._after = service, run, row, row.seq
        self._progress = Progress(run.id, service.settings.flags)
        self._family, self._prompter = run.monitor_family(), Prompter(service)
        self._next_refresh_at = 0.0
        self._warned = False

    async def follow(self) -> None:
        # Reading the history takes as long as replaying it, so the replay goes first.
        self.stopped.wait(min(self._row.seq * HEAD_START_PER_ENTRY_S, 2.0))
        with suppress(StoreError):  # The run itself reports what is wrong with the store.
            self._progress.remember_open_calls(
                (await self._run.report(self._row)).history.calls.values()
            )
        while not self.stopped.wait(POLL_S):
            with suppress(StoreError):
                await self._read_log()
                self._refresh_family()
            await self._prompter.poll(self._family.questions)
            self._progress.show_running_calls(longer_than=SLOW)
            self._warn_if_draining()
        with suppress(StoreError):
            await self._read_log()
        self._progress.show_running_calls(longer_than=SLOW)

    async def _read_log(self) -> None:
        async for line in self._run.log(self._after):
            self._after = line.seq
            self._progress.read(line)

    def _refresh_family(self) -> None:
        if time.monotonic() >= self._next_refresh_at:
            began = time.thread_time()
            self._family.refresh()
            # A large family is read less often: a twentieth of the time at most.
            self._next_refresh_at = time.monotonic() + 20 * (time.thread_time() - began)
            self._progress.show_children(self._family.child_statuses())

    def _warn_if_draining(self) -> None:
        if not self._warned and self._service.is_draining():
            self._warned, grace = True, self._service.settings.grace
            tell(f"Stopping. Calls in flight have {grace:g} s; Ctrl-C again ends them.")


class Progress:
    """Turns a run's log lines into progress lines for a person."""

    def __init__(self, id: str, flags: str) -> None:
        self._id, self._flags = id, flags
        self._labels: dict[str, str] = {}
        """The label of each open call. Only a call's first line has its arguments."""
        self._unshown_since: dict[str, datetime] = {}
        """When each call in flight began, until it has been shown as running."""
        self._queries: set[str] = set()
        """The open calls that only read the run, and so are not shown."""
        self._waits: dict[str, str] = {}
        """What each wait that has not ended is for."""
        self._children, self._children_at = "", -math.inf
        self._awaits_first_action = False
        self._allowance, self._allowance_at = float(BURST), time.monotonic()
        self._left_out = 0
        self._output = OutputLines()

    def remember_open_calls(self, earlier: Iterable[Call]) -> None:
        """Learns the labels and waits of calls that began before the log is followed."""
        for call in earlier:
            if not call.result and call.role == "query":
                self._queries.add(call_id(call.number))
            elif not call.result:
                self._labels[call_id(call.number)] = _label(call.name, call.preview)
                if call.wait and not (call.record or call.accepted):
                    self._note_wait(call_id(call.number), call.wait, datetime.now(UTC))

    def read(self, line: LogLine) -> None:
        """Prints whatever the next log line calls for."""
        match line.value:
            case {"stream": str(stream), "text": str(text)} if line.name == OUTPUT:
                self.show_running_calls(longer_than=timedelta.min)  # Says whose output it is.
                self._tell_output(self._output.add(stream, text))
            case _:
                self._tell_output(self._output.finish())
                self._read_event(line)

    def _read_event(self, line: LogLine) -> None:
        if line.emitted:
            self._tell_rate_limited("", f"{line.name}: {brief(as_json_text(line.value))}")
        elif line.call and (line.call in self._queries or line.value.get("role") == "query"):
            self._queries.add(line.call)
            if line.name == "checkpoint":
                self._queries.remove(line.call)
        elif line.call:
            self._read_call(line.call, line)
        elif line.name in ("began", "resumed"):
            self._read_beginning(line)
        elif line.name == "run.service":
            first, _, last_output = line.value["message"].partition("\n")
            self._tell(f"{'!':>6}  {first}")
            self._tell_output(OutputLines().add("", f"{last_output}\n"))
        elif line.name == "run.half_done":
            command = f"outlast files {shlex.quote(self._id)} DIR --half-done{self._flags}"
            self._tell_rate_limited(
                "", f"Rolled back {line.value['name']}. What it left: {command}"
            )
        elif line.name == "checkpoint" and line.value["kind"] == "rewound":
            note = f": {brief(line.value['note'], 160)}" if line.value.get("note") else "."
            self._tell(f"Run {self._id!r} was rewound to checkpoint {line.value['to']}{note}")
        elif line.name in _ENDINGS:
            waits = self._waits if line.name == "queued" else ()
            self._unshown_since = {
                call: since for call, since in self._unshown_since.items() if call in waits
            }
            self._tell(f"Run {self._id!r} is done." if line.name == "done" else "")

    def show_running_calls(self, longer_than: timedelta) -> None:
        """Prints, once each, the calls and waits that have lasted this long."""
        for call, since in list(self._unshown_since.items()):
            if datetime.now(UTC) - since > longer_than:
                del self._unshown_since[call]
                self._tell_rate_limited("…", self._waits.get(call) or self._labels[call])

    def show_children(self, counts: Mapping[Status, int]) -> None:
        statuses = ", ".join(f"{number:,} {status}" for status, number in sorted(counts.items()))
        if statuses != self._children and time.monotonic() - self._children_at >= CHILDREN_S:
            self._children, self._children_at = statuses, time.monotonic()
            self._tell(f"{'':6}  Children: {statuses}")

    def _note_wait(self, call: str, wait: WaitFor, since: datetime) -> None:
        """Remembers what a call waits for. Children and approvals are shown elsewhere."""
        until = f" until {local_time(moment(wait.until))}" if wait.until else ""
        if wait.signal:
            self._waits[call] = f"Waiting for the signal {wait.signal!r}{until}"
        elif wait.question is not None and until:
            self._waits[call] = (
                f"Waiting for {'approval' if wait.is_approval else 'an answer'}{until}"
            )
        elif until:
            self._waits[call] = f"Sleeping{until}"
        else:
            return
        self._unshown_since[call] = since

    def _read_beginning(self, line: LogLine) -> None:
        self._awaits_first_action = line.name == "resumed"
        if line.name == "began":
            self._tell(f"Run {self._id!r} began.")
        else:
            cause = _CAUSES.get(line.value.get("cause"), "")
            self._tell(
                f"Run {self._id!r} resumed from checkpoint {line.value['checkpoint']}{cause}."
            )

    def _read_call(self, call: str, line: LogLine) -> None:
        value = line.value
        if arguments := value.get("arguments"):
            self._labels[call] = _label(value["name"], arguments)
        label = self._labels.setdefault(call, value["name"])
        if self._awaits_first_action:
            self._awaits_first_action = False
            self._tell(f"First action: {label}")
        self._unshown_since.pop(call, None)
        if line.name == "checkpoint":
            del self._labels[call]
            self._waits.pop(call, None)
            self._tell_rate_limited(value["checkpoint"], label + _outcome(value))
        elif line.name == "call.retrying":
            wait = max(0, value["at"] - line.time.timestamp())
            self._tell_rate_limited(
                "!", f"{label}{_outcome(value)} (attempt {line.attempt}; next in {wait:.1f} s)"
            )
        elif "wait" in value:
            self._note_wait(call, WaitFor(**value["wait"]), line.time)
        elif line.name == "call.in_doubt":
            self._tell_rate_limited("?", f"{label} is in doubt")
        elif line.name in ("call.started", "call.intent"):
            self._unshown_since[call] = line.time

    def _tell_rate_limited(self, mark: object, text: str) -> None:
        """Prints a routine line, or only counts it if too many have come lately."""
        now = time.monotonic()
        self._allowance = min(BURST, self._allowance + (now - self._allowance_at) * LINES_PER_S)
        self._allowance_at = now
        if self._allowance < 1:
            self._left_out += 1
        else:
            self._allowance -= 1
            self._tell(f"{mark:>6}  {text}")

    def _tell_output(self, lines: list[str]) -> None:
        """Prints behind a bar, so that no command's output can pass for a progress line."""
        self._left_out += len(lines[:-OUTPUT_LINES])
        for line in lines[-OUTPUT_LINES:]:
            self._tell(f"{'|':>6}  {line}")

    def _tell(self, text: str) -> None:
        if self._left_out:
            tell(f"{'':6}  ({count(self._left_out, 'more line')} in the log)")
            self._left_out = 0
        if text:
            tell(text)


def _label(name: str, arguments: str) -> str:
    return brief(f"{name}({arguments})") if arguments else name


def _outcome(value: dict[str, Any]) -> str:
    if error := value.get("error"):
        # Not a failure to report: a poll ends this way, and so does every run of the agent.
        if (value["name"], error["type"]) == ("receive", "TimeoutError"):
            return " got nothing"
        return " failed: " + brief(f"{error['type']}: {error['message']}", 160)
    return " was cancelled" if value.get("kind") == "cancellation" else ""
