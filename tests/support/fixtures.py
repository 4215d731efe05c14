"""Import these into a folder's conftest.py."""

from contextlib import closing

import pytest

from tests.support.world import World


@pytest.fixture
def store_location(tmp_path):
    """What `--store` would be given. Override it to run the same scenarios on another store."""
    return tmp_path / "store"


@pytest.fixture
def world(tmp_path, store_location):
    with closing(World(tmp_path, store_location)) as world:
        yield world
