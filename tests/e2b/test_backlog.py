import asyncio
import tempfile

import pytest

from outlast.e2b import backlog as module
from outlast.e2b.backlog import Backlog
from outlast.e2b.errors import Refusal


def event(number):
    return {"number": number, "text": "x" * 100_000}


@pytest.fixture
def backlog(monkeypatch):
    monkeypatch.setattr(module, "MAX_UNREAD_MIB", 2)
    backlog = Backlog()
    yield backlog
    backlog.close()


def test_a_reader_that_stays_behind_gets_more_than_the_limit_in_order_and_then_the_failure(backlog):
    async def read():
        for number in range(100):
            backlog.add(event(number))
            if number >= 15:
                assert await backlog.take() == event(number - 15)
        backlog.fail(Refusal(502, "paused"))
        assert [await backlog.take() for _ in range(15)] == [*map(event, range(85, 100))]
        await backlog.take()

    with pytest.raises(Refusal, match="paused"):
        asyncio.run(read())


@pytest.mark.parametrize("why", ["more than 2 MiB", "could not keep it"])
def test_a_reader_whose_output_was_dropped_is_told_why_and_sees_no_end(backlog, monkeypatch, why):
    if why == "could not keep it":
        monkeypatch.setattr(tempfile, "tempdir", "/absent")
    for number in range(25):
        backlog.add(event(number))
    backlog.add({"end": {}})

    with pytest.raises(Refusal, match=why):
        asyncio.run(backlog.take())
