"""Import these into a folder's conftest.py."""

from contextlib import closing

import pytest

from outlast.store.store import Store
from tests.support.clock import Clock
from tests.support.world import World


@pytest.fixture
def world(tmp_path, store_location):
    with closing(World(tmp_path, store_location)) as world:
        yield world


@pytest.fixture
def clock(tmp_path, monkeypatch):
    """Give each worker `prepare=clock.install`."""
    clock = Clock(tmp_path / "clock")
    monkeypatch.setattr(Store, "now", clock.now)
    return clock
