"""What outlast reports about a run. These fields are public, as attributes and as JSON."""

import warnings
from datetime import datetime
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from outlast.state.added_fields import WithAddedFields
from outlast.state.entries import EffectStatus, Reason, Status


class Output(BaseModel, defer_build=True):
    call: str
    name: str
    checkpoint: int
    result: Any


class CallPreview(BaseModel, defer_build=True):
    call: str | None
    name: str
    arguments: str


class Error(WithAddedFields):
    _added: ClassVar = {"traceback", "location", "call", "checkpoint", "child"}

    type: str
    message: str
    traceback: str | None = None
    location: str | None = None
    """Where it was raised, as `FILE:LINE in FUNCTION`."""
    call: CallPreview | None = None
    """The innermost call whose failure led to this error."""
    checkpoint: int | None = None
    """The checkpoint of that call's failure."""
    child: str | None = None
    """The child run whose failure that was."""


class NextAttempt(BaseModel, defer_build=True):
    at: datetime
    rule: dict[str, float]
    error: Error


# `BaseModel.schema` is a deprecated method, which `Pending` does without.
warnings.filterwarnings("ignore", 'Field name "schema" in "Pending" shadows', UserWarning)


class Pending(WithAddedFields):
    _added: ClassVar = {"schema", "misfit", "limit"}

    call: str
    name: str
    status: Literal[
        "requested", "running", "interrupted", "retrying", "waiting", "held", "in_doubt", "resolved"
    ]
    attempts: int
    retry: NextAttempt | None = None
    since: datetime
    age_s: float
    question: str | None = None
    """For an approval or a question."""
    schema: dict[str, Any] | None = None  # type: ignore[assignment]
    """The JSON Schema of a question's answer, or of an effect's result. None for an approval."""
    misfit: str | None = None
    """Why the latest answer or result, which fitted the schema, could not be used."""
    signal: str | None = None
    child: str | None = None
    limit: str | None = None
    """The name of the limit that a `held` call waits for."""
    wake_at: datetime | None = None
    """When a sleep ends, or another wait times out."""


class Effect(WithAddedFields):
    _added: ClassVar = {"child"}

    call: str
    name: str
    key: str
    arguments: dict[str, Any]
    status: EffectStatus
    child: str | None = None
    """In the preview of a rewind, the ID of the descendant that made it."""


class Budget(BaseModel, defer_build=True):
    limit: dict[str, int | float]
    spent: dict[str, int | float]


class Workspace(BaseModel, defer_build=True):
    snapshot: str | None = None
    files: int = 0
    bytes: int = 0


class RunningService(BaseModel, defer_build=True):
    name: str
    command: str
    port: int | None


class Recovery(BaseModel, defer_build=True):
    checkpoint: int
    cause: Literal["crash", "lease_expired", "drain"]
    restart_delay_s: float
    """From the old worker's last sign of life to the new worker's start."""
    redone_s: float
    """How long the calls that were cut short had been running."""
    first_action: str | None
    interrupted: list[str]


class Divergence(BaseModel, defer_build=True):
    recorded: CallPreview
    asked: CallPreview


class TaskState(WithAddedFields):
    """A run's task state at one checkpoint."""

    _added: ClassVar = {
        "start_at", "labels", "priority", "held_by", "seq", "generation", "sandbox", "image", "ram",
        "services",
    }  # fmt: skip

    id: str
    task: str
    parent: str | None
    status: Status
    reason: Reason | None
    next: str | None
    """The command that moves the run on, if it needs one."""
    wake_at: datetime | None
    start_at: datetime | None = None
    labels: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    priority: int = 0
    held_by: str | None = None
    """The name of a limit that has no room for the run, or for one of its calls."""
    goal: str | None
    input: dict[str, Any]
    constraints: list[str]
    notes: list[str]
    values: dict[str, Any]
    checkpoint: int
    seq: int = 0
    """The position in the log that this state has reached."""
    generation: int = 0
    """How many times the run has started afresh with `continue_with`."""
    current_step: str | None
    outputs: list[Output]
    pending: list[Pending]
    effects: list[Effect]
    budget: Budget
    deadline: datetime | None
    workspace: Workspace
    sandbox: Literal["gvisor"] | None = None
    """Set if only a worker that has gVisor may take the run."""
    image: str | None = None
    ram: Literal["pause", "call"] | None = None
    services: list[RunningService] = []  # noqa: RUF012 (pydantic copies it)
    """Those of the checkpoint. They have processes only while a worker executes the run."""
    recoveries: list[Recovery]
    divergence: Divergence | None
    result: Any
    error: Error | None


class RunSummary(WithAddedFields):
    _added: ClassVar = {"needs_attention", "labels"}

    id: str
    task: str
    parent: str | None
    status: Status
    reason: Reason | None
    abandoned: bool
    """The run is `running`, but its worker has gone."""
    needs_person: bool
    """The run is parked, has an effect in doubt, or waits for an approval or an answer."""
    needs_attention: bool = False
    """The run needs a person, or has a failure that no parent has received."""
    labels: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    checkpoint: int
    created_at: datetime
    updated_at: datetime


class Waiter(BaseModel, defer_build=True):
    run: str
    task: str
    key: str | None
    """The values of the limit's key, as JSON."""
    is_call: bool
    """One of the run's calls waits, and not the run itself."""
    priority: int
    since: datetime


class LimitState(BaseModel, defer_build=True):
    """How a limit stands. The counts are over all values of its key."""

    name: str
    concurrency: int | None
    rate: int | None
    per: float
    key: list[str]
    declared: bool
    """A worker has registered it. Otherwise it is known only by its use, and `key` is empty."""
    holding: int
    starts: int
    """How many starts the rate's present window has."""
    waiting: int
    waiters: list[Waiter]
    """The first in line."""


class LogLine(BaseModel, defer_build=True):
    seq: int
    time: datetime
    name: str
    call: str | None
    attempt: int | None
    value: Any
    emitted: bool = Field(default=False, exclude=True)
    """Tells an event from one of outlast's own lines with the same name."""
