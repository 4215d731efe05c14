"""A worker's log as JSON Lines."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from outlast.cli import output
from outlast.runtime.service import log_fields
from outlast.state.errors import OutlastError, UsageError
from outlast.state.json_text import as_json_text


class JsonLines(logging.Formatter):
    """Formats a record as one JSON object, with the worker and the run that it belongs to."""

    worker: str | None = None

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "logger": record.name,
            "worker": self.worker,
            **log_fields(record),
            "exception": record.exc_info and self.formatException(record.exc_info),
        }
        return as_json_text({k: value for k, value in fields.items() if value is not None})


@contextmanager
def configured_log_format() -> Iterator[JsonLines]:
    """Applies `OUTLAST_LOG` to all that outlast prints in the block, including a final error."""
    kind, lines = os.environ.get("OUTLAST_LOG") or "text", JsonLines()
    if kind not in ("text", "json"):
        raise UsageError(f"OUTLAST_LOG is text or json, not {kind!r}.")
    if kind == "text":
        yield lines
        return
    with output.using_formatter(lines):
        try:
            yield lines
        except OutlastError as error:
            output.tell(str(error), logging.ERROR)
            raise SystemExit(output.exit_code(error)) from None
