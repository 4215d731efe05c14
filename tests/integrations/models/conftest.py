import itertools

import pytest

import outlast
from outlast.integrations._common.models import MODEL_RETRY
from tests.integrations.models import subjects


class Trial:
    """Runs of one subject against the scripted server, in this process."""

    def __init__(self, world, subject):
        self.world, self.subject, self.server = world, subject, world.server
        self.paid = subjects.paid
        self.paid.clear()
        self._ids = (f"run{number}" for number in itertools.count())

    @property
    def requests(self):
        return self.server.requests

    @property
    def spent(self):
        return self.world.state().budget.spent

    def run(self, *answers, **client):
        """Starts a new run, whose requests get these answers in order."""
        self.world.id = next(self._ids)
        self.paid.clear()
        self.task = self.subject.task(self.server.url, **client)
        return self.resume(*answers)

    def resume(self, *answers):
        self.requests.clear()
        self.world.in_order(*answers)
        return outlast.run(self.task(goal="Settle the orders."), id=self.world.id)


@pytest.fixture
def trial(world, subject, monkeypatch):
    monkeypatch.setitem(vars(MODEL_RETRY), "delay", 0.001)
    return Trial(world, subject)
