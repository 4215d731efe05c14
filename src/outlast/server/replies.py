"""JSON responses, including those for errors."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from outlast.state.errors import BadValue, NotFound, OutlastError, UsageError, is_transient
from outlast.state.json_text import as_json_text


class Json(Response):
    """A response in the same JSON that the command line prints."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return as_json_text(content, ascii=True).encode()


def refusal(status: int, kind: str, message: str, headers: Mapping[str, str] | None = None) -> Json:
    """An error response. `kind` is its `type` field."""
    return Json({"error": {"type": kind, "message": message}}, status, headers)


def add_error_handlers(app: FastAPI) -> None:
    """Has the app answer every kind of error with JSON that names the cause."""

    @app.exception_handler(OutlastError)
    async def outlast_error(_: Request, error: OutlastError) -> Json:
        return refusal(status_of(error), type(error).__name__, str(error))

    @app.exception_handler(RequestValidationError)
    async def invalid_request(_: Request, error: RequestValidationError) -> Json:
        advice = "A body is JSON, sent as application/json. See GET /v1/openapi.json"
        return refusal(422, "BadRequest", f"{describe_faults(error)}. {advice}")

    @app.exception_handler(HTTPException)
    async def http_error(_: Request, error: HTTPException) -> Json:
        kind = {404: "NotFound", 413: "TooLarge"}.get(error.status_code, "BadRequest")
        message = f"{error.detail}. See GET /v1/openapi.json"
        return refusal(error.status_code, kind, message, error.headers)

    @app.exception_handler(Exception)
    async def unexpected_error(_: Request, error: Exception) -> Json:
        return refusal(500, type(error).__name__, "The server has a fault. See its log.")


def describe_faults(error: RequestValidationError) -> str:
    """The first few things that are wrong with a request, each with the name of its field."""
    return "; ".join(f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors()[:5])


def status_of(error: Exception) -> int:
    """The HTTP status that reports an error."""
    if isinstance(error, UsageError | BadValue):
        return 404 if isinstance(error, NotFound) else 400
    return 503 if is_transient(error) else 500
