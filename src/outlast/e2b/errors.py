"""Refusals, in the forms that E2B's SDKs understand."""

import errno

from connectrpc.code import Code
from connectrpc.errors import ConnectError
from starlette.responses import JSONResponse

from outlast.sandbox.sandbox import SandboxEnded
from outlast.state.errors import BadValue, NotFound, OutlastError, UsageError, is_transient

_BY_ERRNO = {errno.ENOENT: 404, errno.EEXIST: 409, errno.ENOSPC: 507, errno.EDQUOT: 507}
_CODES = {
    400: Code.INVALID_ARGUMENT,
    401: Code.UNAUTHENTICATED,
    404: Code.NOT_FOUND,
    409: Code.ALREADY_EXISTS,
    502: Code.UNAVAILABLE,
    503: Code.UNAVAILABLE,
}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message

    def response(self) -> JSONResponse:
        message = self.message.encode(errors="backslashreplace").decode()
        return JSONResponse({"code": self.status, "message": message}, self.status)

    def connect_error(self) -> ConnectError:
        return ConnectError(_CODES.get(self.status, Code.INTERNAL), self.message)


EXPECTED = Refusal, OSError, OutlastError


def not_running() -> Refusal:
    """The SDKs know this by the words "was not found"."""
    return Refusal(
        502,
        "The sandbox was not found running: it was paused or moved, or the sandbox was killed or "
        "reached its end of life",
    )


def not_offered(what: str, instead: str) -> Refusal:
    return Refusal(501, f"outlast does not offer {what}. {instead}")


def as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case SandboxEnded():
            return not_running()
        case OSError(filename=path) if path:
            return Refusal(_BY_ERRNO.get(error.errno or 0, 400), f"{path}: {error.strerror}")
        case OSError(errno=errno.E2BIG):
            return Refusal(400, f"{error.strerror}.")
        case UsageError() | BadValue():
            return Refusal(404 if isinstance(error, NotFound) else 400, str(error))
    return Refusal(503 if is_transient(error) else 500, str(error))
