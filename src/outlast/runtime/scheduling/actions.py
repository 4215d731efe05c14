"""What the scheduler tells its driver to do. Each docstring names the event that answers it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from outlast.state.allowances import Admission, Need
from outlast.state.entries import Entry

Changes = Literal["keep", "roll back", "leave"]
"""What becomes of the changes that a call has made to the files."""


@dataclass(slots=True)
class Append:
    """Send an entry, which is in the history already, to the store. Answer: `committed`."""

    entry: Entry
    attachments: Any = None
    """Writes that must commit with it, as the driver gave them."""


@dataclass(slots=True)
class CallAction:
    call: Any
    """The `Invocation`, of whichever class the driver made it."""


class StartBody(CallAction):
    """Run the call's body, or its `reconcile` hook. Answers: `body_started`, then `body_ended`."""


class InterruptBody(CallAction):
    """Cancel the running body, or if it is a thread's, kill the command that it waits for."""


class Deliver(CallAction):
    """Give the caller its record. With no record, unwind the caller."""


class NoteWait(CallAction):
    """The call has begun a durable wait. Only a drill needs to know."""


class OpenFiles(CallAction):
    """Make the working copy ready for the call. Answer: `job_done`."""


class CaptureFiles(CallAction):
    """Stage a snapshot of the working copy. Answer: `files_captured`."""


@dataclass(slots=True)
class CloseFiles(CallAction):
    """End the call's commands, and keep, roll back or leave its changes. Answer: `job_done`."""

    changes: Changes


class ReadInbox(CallAction):
    """Answer the requests that have been sent to the run so far. Answer: `job_done`."""


class LookUpChild(CallAction):
    """Read the status of the child that the call waits for. Answer: `child_seen`."""


@dataclass(slots=True)
class AskForPlace(CallAction):
    """Ask the store whether the call's limits let it start. Answer: `admission_decided`.

    If not, the call is in line, and `place_offered` follows when it is to ask again.
    """

    needs: Sequence[Need]


@dataclass(slots=True)
class LeavePlace(CallAction):
    """Give up the call's place, or its turn in a line, with the next commit."""

    admission: Admission | None


@dataclass(slots=True)
class ReadLimits:
    """Read the run's budgets and deadlines. Answer: `limits_read`, with this `seq`."""

    seq: int


@dataclass(slots=True)
class WatchLoop:
    """Wait until an event loop has finished reacting to all so far. Answer: `settled`."""

    loop: Any


@dataclass(slots=True)
class SetTimer:
    """Wait this long. Answer: `tick`, which may also come at any other time."""

    seconds: float


class CancelTask:
    """Cancel the `async def` task, as asyncio does."""


class FreeSlot:
    """The run is suspended in memory, so its worker may execute another."""


class ClaimSlot:
    """The suspended run is due. Answer: `resume`, if its worker has room."""


class UnwindTask:
    """Unwind the task, and then release the run with the scheduler's `ending`."""


Action = (
    Append
    | CallAction
    | ReadLimits
    | WatchLoop
    | SetTimer
    | CancelTask
    | FreeSlot
    | ClaimSlot
    | UnwindTask
)
