"""The rule for trying again after an error of the store.

Each back end gives its errors a class, in one function of its own. The class alone decides:

- `StoreAway`, `StoreBusy` and `StoreFull` are outages, and are waited out however long they last.
- `StoreMaybeAway`, which any unknown error is, is waited out for `PATIENCE_S`.
- Any other `StoreError` is lasting, and is not tried again.
"""

import errno
import time

from outlast.state.errors import StoreError, StoreFull, StoreMaybeAway, is_transient

PATIENCE_S = 60.0

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_LASTING = {
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.EEXIST,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
}


class Patience:
    """Decides when one request, or one loop, has been failing for too long."""

    def __init__(self) -> None:
        self._since: float | None = None

    def lasting(self, error: BaseException) -> BaseException | None:
        """Gives the error to stop with, or None if the request is to be tried again."""
        return self.exhausted(error) if is_transient(error) else error

    def raise_if_lasting(self, error: BaseException) -> None:
        if lasting := self.lasting(error):
            raise lasting

    def exhausted(self, error: BaseException) -> StoreError | None:
        """As `lasting`, but gives a lasting error `PATIENCE_S` too, in case someone mends it."""
        if is_transient(error) and not isinstance(error, StoreMaybeAway):
            self._since = None
            return None
        self._since = self._since or time.monotonic()
        if time.monotonic() - self._since < PATIENCE_S:
            return None
        return StoreError(f"{error} That did not pass in {PATIENCE_S:g} s.")

    def reset(self) -> None:
        self._since = None


def from_os_error(error: OSError, message: str) -> StoreError:
    """Classifies an error from a file or directory of the store."""
    if error.errno in _NO_ROOM:
        return StoreFull(message)
    return StoreError(message) if error.errno in _LASTING else StoreMaybeAway(message)
