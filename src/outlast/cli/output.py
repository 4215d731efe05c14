"""Printing: `show` writes results to stdout, and `tell` writes everything else to stderr.

Control characters in text are made visible, so that no stored text can drive the terminal.
"""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO

from outlast._text import visible
from outlast.state.errors import OutlastError, RunParked, UsageError
from outlast.state.json_text import as_json_text

_formatter: logging.Formatter | None = None


def show(text: str) -> None:
    """Prints a result on stdout."""
    show_bytes(_encoded(text))


def show_json(value: Any, indent: int | None = 2) -> None:
    show(as_json_text(value, indent))


def show_bytes(data: bytes) -> None:
    """Writes bytes to stdout unchanged. A closed pipe ends the process as SIGPIPE would."""
    try:
        _write(sys.stdout, data)
    except BrokenPipeError:
        raise SystemExit(128 + signal.SIGPIPE) from None
    except OSError as error:
        raise OutlastError(
            f"Cannot write the output: {error.strerror}. Send it elsewhere and repeat the command."
        ) from None


def tell(text: str, level: int = logging.INFO) -> None:
    """Prints progress or an error on stderr. A failed write is ignored, so the run goes on."""
    if _formatter:
        text = _formatter.format(logging.LogRecord("outlast", level, "", 0, text, None, None))
    _to_stderr(text)


def exit_code(error: OutlastError) -> int:
    return 2 if isinstance(error, UsageError) else 3 if isinstance(error, RunParked) else 1


def _to_stderr(text: str) -> None:
    with suppress(OSError):
        _write(sys.stderr, _encoded(text))


def _encoded(text: str) -> bytes:
    return visible(text).encode() + b"\n"


def _write(stream: TextIO, data: bytes) -> None:
    try:
        stream.flush()
        rest = memoryview(data)
        while rest:  # Under PYTHONUNBUFFERED a write may take only a part.
            rest = rest[stream.buffer.write(rest) :]
        stream.flush()
    except OSError:
        # Otherwise Python would try the same bytes again as it exits, and complain.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Sends to stderr what the user's code, and any program that it starts, prints."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        try:
            _to_stderr(_formatter.format(record) if _formatter else kind + record.getMessage())
        except Exception:  # As with any handler, a bad format must not fail the code that logs.
            self.handleError(record)


@contextmanager
def using_formatter(formatter: logging.Formatter) -> Iterator[None]:
    """Applies a formatter to `tell`, and to the warnings of any logger that has no handler."""
    global _formatter
    before = _formatter, logging.lastResort
    _formatter, logging.lastResort = formatter, _StderrHandler(logging.WARNING)
    try:
        yield
    finally:
        _formatter, logging.lastResort = before


@contextmanager
def printing_logs(level: int) -> Iterator[None]:
    """Prints outlast's own log from this level up, however the user's code sets up logging."""
    log = logging.getLogger("outlast")
    handlers, propagate, before = log.handlers, log.propagate, log.level
    log.handlers = [
        *(other for other in handlers if not isinstance(other, _StderrHandler)),
        _StderrHandler(),
    ]
    log.propagate = False
    log.setLevel(level)
    try:
        yield
    finally:
        log.handlers, log.propagate = handlers, propagate
        log.setLevel(before)
