import asyncio
from datetime import timedelta

import pytest

import outlast
from outlast import sync
from outlast.state.errors import UsageError
from outlast.testing import ScratchClient


@pytest.fixture
def client():
    with ScratchClient() as client:
        yield client


@outlast.step(retry=outlast.Retry(attempts=3))
async def look_up(name: str) -> int:
    raise AssertionError("Not mocked.")


@outlast.effect
def send(text: str) -> None:
    raise AssertionError("Not mocked.")


@outlast.task
async def naps(lengths: list[float]) -> list[float]:
    began, times = outlast.now(), []
    for length in lengths:
        await outlast.sleep(length)
        times.append((outlast.now() - began).total_seconds())
    return times


@outlast.task
async def parent_of_naps() -> list[float]:
    children = [await outlast.spawn(naps([length])) for length in (3600, 60)]
    return [(await child.result())[0] for child in children]


@outlast.task
async def looks_up() -> int:
    return await look_up("a")


@outlast.task
def sends_when_told() -> None:
    send(sync.receive("go"))


def test_the_clock_stops_at_each_wake_on_the_way(client):
    run = client.start(naps([0.25, 86_400, 0.5, 10]))
    client.advance(timedelta(days=1, seconds=10))
    assert run.state().status == "waiting"
    client.advance(0.75)
    assert run.result() == [0.25, 86_400.25, 86_400.75, 86_410.75]


def test_children_run_on_the_same_clock(client):
    run = client.start(parent_of_naps())
    client.advance(timedelta(hours=2))
    assert run.result() == [3600, 60]


def test_a_result_that_would_never_come_raises_and_names_the_wait(client):
    with pytest.raises(UsageError, match=r"waits for: sleep.*advance"):
        client.run(naps([60]), "nap")
    client.advance(60)
    assert client.get("nap").result() == [60]


def test_a_mocked_step_is_retried_by_the_clock(client):
    answers = [ConnectionError(), ConnectionError(), 7]

    async def flaky(name):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    client.mock(look_up, flaky)
    run = client.start(looks_up())
    client.run_until_idle()
    assert len(answers) == 2
    client.advance(timedelta(hours=1))
    assert run.result() == 7


def test_nothing_runs_until_the_test_says_so_even_in_an_async_test(client):
    async def test():
        sent = []
        client.mock(send, sent.append)
        run = client.start(sends_when_told())
        client.run_until_idle()
        run.signal("go", "hello")
        assert (run.state().status, sent) == ("queued", [])
        run.result()
        assert sent == ["hello"]
        run.fork(0, "again").result()
        assert sent == ["hello"]

    asyncio.run(test())


def test_the_store_in_the_environment_is_left_alone(tmp_path, monkeypatch):
    for name in ("STORE", "BLOBS", "WORKDIR"):
        monkeypatch.setenv(f"OUTLAST_{name}", str(tmp_path / "real"))
    with ScratchClient() as client:
        assert client.run(naps([])) == []
    assert not (tmp_path / "real").exists()
    with pytest.raises(UsageError, match="closed"):
        client.run_until_idle()


def test_bad_arguments_are_refused_with_an_example(client):
    with pytest.raises(UsageError, match="a step or an effect"):
        client.mock(naps, print)
    for time in (-1, "2d", float("inf")):
        with pytest.raises(UsageError, match=r"timedelta\(days=30\)"):
            client.advance(time)
