"""Errors that outlast raises. Each message names its cause and what to do next."""

from abc import ABCMeta


class OutlastError(Exception):
    """The base of every error that outlast raises."""


class UsageError(OutlastError):
    """A request or its input is wrong. Nothing was changed."""


class NotFound(UsageError):
    """What a request names is not there."""


class RunNotFound(NotFound):
    """The store holds no run with this ID."""


class StoreError(OutlastError):
    """The store cannot be opened, read or written."""


class StoreDamaged(StoreError):
    """Stored bytes are missing, or are not what was written."""


class StoreAway(StoreError):
    """The database or the bucket cannot be reached for now."""


class StoreMaybeAway(StoreAway):
    """An error that may or may not pass. It is taken for an outage only for a while."""


class StoreFull(StoreError):
    """A disk or a bucket has no room for now."""


class StoreBusy(StoreError):
    """Another transaction was in the way. Nothing was changed."""


def is_transient(error: BaseException) -> bool:
    """Whether the same request may work later. Any other `StoreError` is lasting."""
    return isinstance(error, StoreAway | StoreFull | StoreBusy)


class LeaseLost(OutlastError):
    """The store refused a commit, because this worker no longer holds the run."""


class BlobsDropped(OutlastError):
    """The store refused a commit, because `gc` dropped a blob that it names. Stage it again."""


class WorkspaceError(OutlastError):
    """Files cannot be captured or restored."""


class SandboxError(OutlastError):
    """The sandbox cannot start."""


class ServiceFailed(OutlastError):
    """A service ended, or did not answer, before it was ready."""


class BadValue(OutlastError):
    """A value cannot be stored, or a stored one no longer fits its type."""


class NotDone(Exception, metaclass=ABCMeta):
    """Raised by an effect or its `reconcile` hook to say that the effect did not happen.

    An integration uses `NotDone.register` for its framework's own ways to say so.
    """


class InDoubt(OutlastError):
    """An effect with `in_doubt="raise"` may or may not have happened."""


class RunParked(OutlastError):
    """The run cannot go on until a person acts."""


class RunCancelled(OutlastError):
    """The run was cancelled, so it has no result."""


class Interrupted(OutlastError):
    """A call was cut off by a cancel, and its run has since been given more to do."""
