"""The request bodies, and the response bodies that only the HTTP API has."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat

from outlast.runtime.service import FileKind
from outlast.state.task_state import RunSummary

LARGEST = 2**62
Checkpoint = Annotated[int, Field(ge=0, le=LARGEST, strict=True)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Limits(_Request):
    budget: dict[str, StrictFloat] | None = Field(None, description="A total for each unit.")
    deadline: StrictFloat | datetime | None = Field(None, description="Seconds, or a moment.")


class Start(Limits):
    task: str = Field(description="The name of a task that the server has loaded.")
    id: str
    input: dict[str, Any] = Field({}, description="The task's keyword arguments.")
    goal: str | None = None
    constraints: list[str] = []
    labels: dict[str, str] = {}
    start_at: StrictFloat | datetime | None = Field(None, description="Seconds, or a moment.")
    image: str | None = Field(None, description="A name that the server was given with --template.")
    priority: int = Field(0, strict=True, description="A higher one is taken first.")
    ram: Literal["pause", "call"] | None = None


class Resume(Limits):
    accept: StrictBool = Field(False, description="Accepts a divergence.")


class Signal(_Request):
    value: Any = None
    key: str | None = Field(None, description="A repeated key is dropped.")


class Signalled(RunSummary):
    seq: int = Field(description="The log has the signal, and all that it causes, after this.")


class _Decision(_Request):
    call: str
    by: str | None = Field(None, description="Who decided, for the log.")
    comment: str | None = Field(None, description="Why, for the log.")


class Approve(_Decision):
    deny: StrictBool = False


class Resolve(_Decision):
    """Exactly one of `done`, `retry` and `fail`."""

    done: Any = Field(None, description="The call's result, which may be null.")
    retry: StrictBool = False
    fail: StrictBool = False


class Rewinding(_Request):
    checkpoint: Checkpoint
    note: str | None = None
    undo: StrictBool = False
    dry_run: StrictBool = False


class Fork(_Request):
    checkpoint: Checkpoint
    id: str


class Trigger(_Request):
    key: str | None = Field(
        None, pattern=r"^[A-Za-z0-9_-]{1,64}$", description="A repeated key starts no second run."
    )


class Page(BaseModel):
    runs: list[RunSummary]
    next: int | None = Field(description="The `before` that gives the next page.")


class Hunks(BaseModel):
    path: str
    text: str
    omitted: Literal["binary", "rest"] | None


class File(BaseModel):
    name: str
    kind: FileKind
    size: int
    target: str | None = Field(description="Where a symlink points.")


class About(BaseModel):
    tasks: list[str]
    read_only: bool = Field(description="Whether this request's token may only read.")
    need_person: int = Field(description="How many runs are parked, or are asking something.")
    need_attention: int = Field(description="Those, and the runs that have failed.")


class Problem(BaseModel):
    type: str
    message: str


class Refusal(BaseModel):
    error: Problem
