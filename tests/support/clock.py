"""The store's clock, which a test can put forward in all of its processes at once."""

import time

from outlast.store.store import Store

HOUR, DAY = 3600, 86_400


class Clock:
    """It keeps ticking, ahead of the real one by the seconds in a file."""

    def __init__(self, path):
        self._path = path
        path.write_text("0")

    def now(self):
        return time.time() + float(self._path.read_text())

    def advance_to(self, moment):
        new = self._path.with_suffix(".new")
        new.write_text(str(max(moment, self.now()) - time.time()))
        new.replace(self._path)

    def advance(self, seconds):
        self.advance_to(self.now() + seconds)

    def install(self):
        """For a worker's `prepare`."""
        Store.now = self.now
