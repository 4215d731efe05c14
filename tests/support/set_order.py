"""Chooses the order of the sets in `asyncio.as_completed` and `asyncio.wait`.

A real set of coroutines or tasks is ordered by their addresses, so its order may or may not change
from one execution to the next. A test needs it to change every time.
"""

import asyncio


def use(order, assign=setattr):
    """Make those sets iterate "forwards" or "backwards" through what the caller passed."""
    ranks = {}

    class OrderedSet(set):
        def __init__(self, items=()):
            items = list(items)
            for item in items:
                ranks.setdefault(item, len(ranks))
            super().__init__(items)

        def __iter__(self):
            members = super().__iter__()
            return iter(sorted(members, key=ranks.__getitem__, reverse=order == "backwards"))

    assign(asyncio.tasks, "set", OrderedSet)
