from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

import apsw
import pytest

from outlast.runtime.settings import Settings
from outlast.store.store import Store
from tests.store.tools import add


@pytest.fixture
def open_store(store_location, tmp_path):
    """Each has a workdir of its own, as if on another machine: work0, work1 and so on."""
    numbers = count()

    def open_store(blobs=None, location=store_location):
        settings = Settings.load(location, tmp_path / f"work{next(numbers)}", blobs=blobs)
        return stack.enter_context(closing(Store(settings.store, settings.blobs, settings.workdir)))

    with ExitStack() as stack:
        yield open_store


@pytest.fixture
def store(open_store):
    store = open_store()
    add(store, "r")
    return store


@pytest.fixture
def sql(store_location, request):
    """Changes the store behind outlast's back."""
    if isinstance(store_location, Path):
        return lambda text: apsw.Connection(str(store_location / "store.db")).execute(text)
    postgres = request.getfixturevalue("postgres")
    return lambda text: postgres.sql(f"SET search_path = outlast; {text}")
