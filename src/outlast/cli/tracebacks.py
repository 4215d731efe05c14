"""Tracebacks that hold the user's frames, and none of outlast's or Python's own."""

import os
import sysconfig
from traceback import TracebackException

from outlast.state.errors import OutlastError

_OUTLAST = os.path.dirname(os.path.dirname(__file__)) + os.sep


def describe(error: BaseException) -> str:
    """An error as text, with its traceback. Outlast's own errors need none, and get none."""
    if isinstance(error, OutlastError):
        return str(error)
    report = TracebackException.from_exception(error)
    _trim(report)
    return "".join(report.format()).rstrip()


def _trim(report: TracebackException) -> None:
    # A task gets a rebuilt copy of a call's failure, caused by the original: show them as one.
    while (cause := report.__cause__) and _headline(cause) == _headline(report):
        report.stack += cause.stack
        report.__cause__, report.__context__ = cause.__cause__, cause.__context__
        report.__suppress_context__ = cause.__suppress_context__
    report.stack[:] = [frame for frame in report.stack if _is_users(frame.filename)]
    for other in (report.__cause__, report.__context__, *(report.exceptions or ())):
        if other:
            _trim(other)


def _headline(report: TracebackException) -> list[str]:
    return [*report.format_exception_only()]


def _is_users(path: str) -> bool:
    standard = path.startswith(sysconfig.get_path("stdlib") + os.sep) and "-packages" not in path
    return not (standard or path.startswith((_OUTLAST, "<frozen ")))
