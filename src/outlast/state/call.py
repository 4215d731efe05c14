"""What a run's journal says about one call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from outlast.state.entries import (
    CallEntry,
    CallHeader,
    Cancellation,
    Failure,
    Held,
    Inherited,
    Resolved,
    Result,
    Retrying,
    Role,
    Signal,
    Started,
    WaitFor,
)

SPAWN = "spawn"
"""The name of the call that starts a child."""


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """The state of one call. The fields from `address` to `branch` are its header's."""

    number: int
    name: str
    parent: "Call | None"
    address: bytes
    role: Role
    preview: str
    scope: tuple[str, ...]
    branch: tuple[bytes, ...]
    began_at: float
    since: float
    """When the latest attempt began."""
    execution_began_at: float
    """When the execution began that wrote the call's first entry."""
    inserted: bool = False
    """New code made the call while earlier calls had yet to be asked for."""
    epoch: int = 0
    """The generation that made the call: how many `continue_with` came before it."""
    position: int = 0
    """The `seq` at which it began. A step that was cut short with no progress begins afresh, and
    by then a deploy may have put other calls before it."""
    after_failure: bool = False
    """The call followed a failure that no longer counts."""
    children: "Sequence[Call]" = ()
    outcome: Result | Failure | None = None
    cancellation: Cancellation | None = None
    """With an outcome too, the call ended before the cancellation could stop it."""
    cleared: bool = False
    """The call was once found to duplicate nothing, so replay does not hold it back again."""
    in_flight: bool = False
    """The latest execution has started the body, and has recorded no end."""
    intended: bool = False
    """An intent was committed, so the body may have reached the outside world."""
    asks: bool = False
    """The call is in doubt, and only a person can settle it."""
    left_behind: bool = False
    """The call is on a branch that a rewind has left."""
    accepted: bool = False
    """A person accepted that the task no longer asks for the call."""
    superseded: bool = False
    """The call failed, and a later call took over its ledger entry."""
    attempts: int = 0
    """How many attempts have failed."""
    attempt_seq: int = 0
    """The `seq` of the entry that showed its latest attempt as begun."""
    retry: Retrying | None = None
    held: Held | None = None
    """The entry that says which limit it waits for, until it goes on."""
    wait: WaitFor | None = None
    question: str | None = None
    """What its wait has asked a person. This stays when the wait ends."""
    signal: Signal | None = None
    """The signal that the call received."""
    resolution: Resolved | None = None
    """A person's verdict that has not been carried out yet."""
    decision: Resolved | None = None
    """A person's latest verdict. This stays once it has been carried out."""
    misfit: str | None = None
    """Why the worker could not use the result that a person gave."""
    key: str | None = None
    """The key of the call's ledger entry."""

    @classmethod
    def opened_by(
        cls,
        first: CallEntry,
        header: CallHeader,
        parent: "Call | None",
        execution_began_at: float,
        epoch: int,
    ) -> "Call":
        address, role, preview, _, scope, branch, inserted = header
        began_at = first.time - first.ago if isinstance(first, Started) else first.time
        about = address, role, preview, scope, branch
        times = began_at, first.time, execution_began_at
        return cls(first.seq, first.name, parent, *about, *times, inserted, epoch, first.seq)

    @classmethod
    def standing_for(cls, copy: Inherited) -> "Call":
        """The call by which a person names an inherited effect. No task asks for its address."""
        first = CallEntry(name=copy.effect_name, seq=copy.seq, time=copy.time)
        header = CallHeader(b"", "effect", copy.preview, None)
        call = cls.opened_by(first, header, None, copy.time, copy.epoch)
        call.left_behind = True
        return call

    def add_child(self, child: "Call") -> None:
        if not isinstance(self.children, list):
            self.children = []
        self.children.append(child)

    @property
    def record(self) -> Result | Failure | Cancellation | None:
        """The entry whose outcome the task was given, if the call has ended."""
        return self.cancellation or self.outcome

    @property
    def result(self) -> Result | None:
        return self.outcome if isinstance(self.outcome, Result) else None

    @property
    def is_open(self) -> bool:
        """Whether the call has not ended, and is not inside a call that has."""
        return not self.record and not any(outer.record for outer in self.ancestors())

    @property
    def has_progress(self) -> bool:
        """Whether it has done more than start."""
        return bool(self.record or self.wait or self.intended or self.key or self.children)

    @property
    def off_path(self) -> bool:
        """Whether the call's position in the journal is no guide to how far the task has come."""
        return self.inserted or self.after_failure

    @property
    def failed(self) -> bool:
        return isinstance(self.record, (Failure, Cancellation))

    @property
    def reusable(self) -> Result | Failure | None:
        """For a call inside another, the record that a new attempt gets instead of a rerun.

        A failure stands if the body went on from it to change something. Were the call to succeed
        now, both it and what was done in its place would have happened.
        """
        failure = self.outcome
        if failure is None or self.result or self.parent is None:
            return self.result
        # The change may be inside a call that an earlier attempt began, or be that call's rerun.
        changed = any(
            call.changed_something and max(call.number, call.attempt_seq) > failure.seq
            for other in self.parent.children
            for call in other.family()
        )
        return failure if changed or self.superseded else None

    @property
    def changed_something(self) -> bool:
        """Whether the call may have changed the outside world, or did change the files."""
        return self.key is not None or (self.role == "workspace" and self.result is not None)

    def ancestors(self) -> Iterator["Call"]:
        call = self.parent
        while call:
            yield call
            call = call.parent

    def family(self) -> Iterator["Call"]:
        """This call, and every call inside it."""
        yield self
        for child in self.children:
            yield from child.family()

    def reopen(self) -> None:
        """Forgets a failure or a cancellation, so that the call runs again. A result stays."""
        if self.outcome and not self.result:
            self.outcome = None
        self.cancellation = None
