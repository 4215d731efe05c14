"""An API monitor that runs for ever, in constant memory, and pages once an incident.

    python -m http.server --bind 127.0.0.1 8000     # something to watch, stop and start
    python examples/monitor.py http://127.0.0.1:8000

Kill the monitor whenever you like. The same command resumes it.
"""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.request import urlopen

import outlast


async def pager(text: str, key: str) -> None:
    """STAND-IN for a pager, which writes to pages.txt. Yours too must drop a repeated key."""
    with Path(os.environ.get("PAGES", "pages.txt")).open("a+") as pages:
        pages.seek(0)
        if key not in pages.read():
            pages.write(f"{key} {text}\n")
            print("PAGE:", text)


@contextmanager
def world() -> Iterator[Callable[[], list[str]]]:
    """For a drill: gives each trial a pager of its own, and lists the pages that it got."""
    with TemporaryDirectory() as directory:
        pages = Path(directory, "pages.txt")
        pages.touch()
        with patch.dict(os.environ, PAGES=str(pages)):
            yield lambda: pages.read_text().splitlines()


@outlast.effect(idempotent=True, retry=outlast.Retry(attempts=100), timeout=30)
async def page(text: str) -> None:
    # Cut short, this runs again with the same key.
    await pager(text, key=outlast.idempotency_key())


@outlast.step
async def probe(url: str) -> str | None:
    """What is wrong, if anything."""
    try:
        await asyncio.to_thread(lambda: urlopen(url, timeout=10).close())
    except (OSError, HTTPException) as error:
        return str(error) or type(error).__name__
    return None


@outlast.task
async def monitor(
    url: str, every_s: float = 10, checks: int | None = None, down_since: datetime | None = None
) -> None:
    """Ends after that many `checks`, or never."""
    problem = await probe(url)
    if problem and not down_since:
        down_since = outlast.now()
        await page(f"{url} is down: {problem}")
    elif down_since and not problem:
        # Any run in the store can search these, such as an agent that writes the weekly report.
        incident = {"url": url, "from": down_since, "to": outlast.now()}
        await outlast.memory("incidents").put(f"{url} {down_since.isoformat()}", incident)
        down_since = None
    outlast.emit("health", problem or "up")
    checks_left = None if checks is None else checks - 1
    if checks_left is not None and checks_left <= 0:
        return
    await outlast.sleep(every_s)
    # A loop would have ever more to replay. This starts afresh, with only what it is given.
    await outlast.continue_with(monitor(url, every_s, checks_left, down_since))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with suppress(KeyboardInterrupt):
        outlast.run(monitor(sys.argv[1]), id=f"monitor {sys.argv[1]}")
