"""Refusals, in the forms that E2B's SDKs understand."""

import errno

from connectrpc.code import Code
from connectrpc.errors import ConnectError
from starlette.responses import JSONResponse

from outlast.sandbox.sandbox import SandboxEnded
from outlast.server.replies import status_of
from outlast.state.errors import OutlastError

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
    """An error for the client, which can be sent as an HTTP response or as a Connect error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message

    def response(self) -> JSONResponse:
        message = self.message.encode(errors="backslashreplace").decode()
        return JSONResponse({"code": self.status, "message": message}, self.status)

    def connect_error(self) -> ConnectError:
        return ConnectError(_CODES.get(self.status, Code.INTERNAL), self.message)


EXPECTED = Refusal, OSError, OutlastError
"""The errors that `as_refusal` reports to the client. Any other is a fault of the server's."""


def not_running() -> Refusal:
    """The SDKs recognise this refusal by the words "was not found"."""
    return Refusal(
        502,
        "The sandbox was not found running: it was paused or moved, or the sandbox was killed or "
        "reached its end of life",
    )


def not_offered(what: str, instead: str) -> Refusal:
    return Refusal(501, f"outlast does not offer {what}. {instead}")


def no_volumes() -> Refusal:
    return not_offered("volumes", "All of a sandbox's files last, so keep them there.")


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
    return Refusal(status_of(error), str(error))
