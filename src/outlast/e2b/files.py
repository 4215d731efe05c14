"""Downloads and uploads, at `/files`."""

import gzip
import os
import posixpath
import re
import stat
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from typing import IO, Any

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from outlast.e2b import users
from outlast.e2b.errors import Refusal
from outlast.e2b.session import Session
from outlast.e2b.users import ROOT, USER
from outlast.runtime.service import to_thread
from outlast.supervisor.channel import CHUNK

MAX_UPLOAD = 2 << 30
MAX_FILES = 10_000
AS_A_FILE = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
"""A browser must never run a sandbox's file as a page of the console's origin."""
_MAY_BE_AN_ESCAPE = re.compile(r"%22|%[01][0-9A-F]|\\")
"""A form sends a quote as `%22`, and `%22` as `%22` too. Control characters fare alike, and only
some clients double a backslash."""


def entry_info(found: dict[str, Any]) -> dict[str, Any]:
    """The protocol's form of what the supervisor says about a file."""
    path, mode = found["path"], found["mode"]
    kind = "DIRECTORY" if stat.S_ISDIR(mode) else "SYMLINK" if stat.S_ISLNK(mode) else "FILE"
    owner = USER if f"{path}/".startswith(f"{USER.home}/") else ROOT
    time = datetime.fromtimestamp(min(max(found["time"], 0), 2**37), UTC)
    return {
        "name": posixpath.basename(path),
        "type": f"FILE_TYPE_{kind}",
        "path": path,
        "size": found["size"],
        "mode": stat.S_IMODE(mode),
        "permissions": stat.filemode(mode),
        "owner": owner.name,
        "group": owner.name,
        "modifiedTime": time.isoformat().replace("+00:00", "Z"),
        "symlinkTarget": found["target"],
    }


async def download(session: Session, request: Request) -> Response:
    user = users.named(request.query_params.get("username"))
    chunks = await to_thread(
        session.sandbox.read_file, user.resolve(request.query_params.get("path", ""))
    )
    return StreamingResponse(chunks, headers=AS_A_FILE, media_type="application/octet-stream")


async def upload(session: Session, request: Request) -> Response:
    """The body is read whole first, so one that is cut short or too large changes nothing."""
    user, path = users.named(request.query_params.get("username")), request.query_params.get("path")
    _check_size(int(request.headers.get("content-length", 0)))
    with ExitStack() as cleanup:
        if request.headers.get("content-type", "").startswith("multipart/form-data"):
            files = await _read_form(request, path, cleanup)
        else:
            files = [(path or "", await _read_body(request, cleanup))]
        if not all(name for name, _ in files):
            raise Refusal(400, "The upload names no path.")
        paths = [user.resolve(name) for name, _ in files]

        def write() -> None:
            for path, (_, file) in zip(paths, files, strict=True):
                size = file.seek(0, os.SEEK_END)
                session.sandbox.write_file(path, _chunks(file), size)

        await session.change_files(" ".join(["write", *paths[:10]]), write)
    return JSONResponse(
        [{"name": posixpath.basename(path), "type": "file", "path": path} for path in paths]
    )


async def _read_form(
    request: Request, path: str | None, cleanup: ExitStack
) -> list[tuple[str, IO[bytes]]]:
    """Returns each file with its name. `path`, from the URL, names a file that comes alone."""
    try:
        form = await MultiPartParser(
            request.headers, _limited(request), max_files=MAX_FILES
        ).parse()
    except MultiPartException as error:
        raise Refusal(400, error.message) from None
    parts = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
    for part in parts:
        cleanup.enter_context(part.file)
    if path and len(parts) == 1:
        return [(path, parts[0].file)]
    return [(_exact_name(part), part.file) for part in parts]


def _exact_name(part: UploadFile) -> str:
    """The part's file name. Refuses one that could stand for more than one path."""
    if found := _MAY_BE_AN_ESCAPE.search(part.headers["content-disposition"]):
        raise Refusal(
            400,
            f"The name {part.filename!r} is ambiguous, since {found[0]} in a form may be itself or "
            "stand for another character. Nothing was written. Write that file on its own, or "
            "pass use_octet_stream=True (in JavaScript, useOctetStream).",
        )
    return part.filename or ""


async def _read_body(request: Request, cleanup: ExitStack) -> IO[bytes]:
    file = cleanup.enter_context(tempfile.SpooledTemporaryFile(1 << 20))  # noqa: SIM115
    async for data in _limited(request):
        await to_thread(file.write, data)
    if request.headers.get("content-encoding") != "gzip":
        return file
    file.seek(0)
    unpacked: Any = gzip.GzipFile(fileobj=file, mode="rb")
    try:
        _check_size(await to_thread(unpacked.seek, MAX_UPLOAD + 1))
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(400, f"The upload is not whole gzip data: {error}") from None
    return unpacked  # type: ignore[no-any-return]


async def _limited(request: Request) -> Any:
    size = 0
    async for data in request.stream():
        _check_size(size := size + len(data))
        yield data


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD:
        raise Refusal(413, f"An upload is at most {MAX_UPLOAD >> 30} GiB. Send it in parts.")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, CHUNK), b"")
