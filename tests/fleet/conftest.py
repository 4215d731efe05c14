from contextlib import closing

import pytest

from tests.support.servers import MinIO, PgBouncer, Postgres
from tests.support.world import World


@pytest.fixture(scope="package")
def _database():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="package")
def _pooler(_database):
    with PgBouncer(_database) as server:
        yield server


@pytest.fixture(scope="package")
def _bucket():
    with MinIO() as server:
        yield server


def _revived(server):
    if server.process:
        server.thaw()
    else:
        server.start()
    return server


@pytest.fixture
def database(_database):
    """A test may crash it or freeze it, and leave it so."""
    _revived(_database).empty()
    return _database


@pytest.fixture
def bucket(_bucket, monkeypatch):
    for name, value in _bucket.environment.items():
        monkeypatch.setenv(name, value)
    return _revived(_bucket)


@pytest.fixture
def world(request, tmp_path, database):
    pooled = getattr(request, "param", None) == "pooled"
    url = (request.getfixturevalue("_pooler") if pooled else database).url
    with closing(World(tmp_path, url)) as world:
        yield world
        _revived(database)
