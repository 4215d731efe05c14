"""With EVENT_LOOP=uvloop, the tests and their workers run on uvloop instead of asyncio's loop."""

import asyncio
import os

NAME = os.environ.get("EVENT_LOOP", "asyncio")


def install():
    """Reaches `asyncio.run` and `asyncio.Runner`, without the policies that Python is dropping."""
    assert NAME in ("asyncio", "uvloop"), f"EVENT_LOOP is asyncio or uvloop, not {NAME!r}."
    if NAME == "uvloop":
        import uvloop

        asyncio.new_event_loop = asyncio.events.new_event_loop = uvloop.new_event_loop
