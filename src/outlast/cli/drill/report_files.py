"""The files that `--report` and `--junit` name."""

import os
from collections.abc import Callable
from pathlib import Path

from outlast.drill import reports
from outlast.drill.results import DrillReport
from outlast.state.errors import OutlastError, UsageError


class ReportFiles:
    """Checks at once that the files can be written, and writes them when the drill is over."""

    def __init__(self, report: Path | None, junit: Path | None) -> None:
        self._formats: dict[Path, Callable[[DrillReport], str]] = {}
        if report:
            _check_writable("--report", report)
            is_page = report.name.lower().endswith(".html")
            self._formats[report] = reports.as_html if is_page else reports.as_json
        if junit:
            _check_writable("--junit", junit)
            if report and report.resolve() == junit.resolve():
                raise UsageError(f"--report and --junit both name {junit}. Give each its own file.")
            self._formats[junit] = reports.as_junit

    def write(self, found: DrillReport) -> None:
        for path, as_text in self._formats.items():
            _write(path, as_text(found))


def _check_writable(flag: str, path: Path) -> None:
    """Fails now rather than after a long drill. Leaves no new file behind."""
    existed = os.path.lexists(path)
    try:
        path.open("ab").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise UsageError(
            f"{flag} {path} cannot be written: {error.strerror}. "
            "Correct the path, then repeat the command."
        ) from None


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(f"{text}\n", encoding="utf-8")
    except OSError as error:
        raise OutlastError(
            f"Cannot write {path}: {error.strerror}. Name another file, then repeat the command."
        ) from None
