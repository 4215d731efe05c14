from contextlib import closing, contextmanager

import pytest

import outlast
from outlast import sync
from outlast.state.errors import StoreError
from outlast.store.store import Store


@outlast.task
def idle(): ...


@pytest.fixture
def store(tmp_path):
    with sync.connect(tmp_path / "store", workdir=tmp_path / "work") as client:
        client.start(idle(), id="r")
    with closing(Store(tmp_path / "store")) as store:
        yield store


def claim_with_a_fault(store, *, lands):
    transaction = store.database.transaction

    @contextmanager
    def failing():
        with transaction() as opened:
            yield opened
            if not lands:
                raise StoreError("The commit failed.")
        raise StoreError("The reply was lost.")

    store.database.transaction = failing
    return store.claim("r", "worker", 5, ["queued"])


def test_a_claim_whose_reply_is_lost_still_gives_its_lease(store):
    assert claim_with_a_fault(store, lands=True).result().token == store.run("r").token


def test_a_claim_that_did_not_land_fails(store):
    with pytest.raises(StoreError):
        claim_with_a_fault(store, lands=False).result()
    assert store.run("r").worker is None
