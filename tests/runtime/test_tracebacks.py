"""What is recorded about where a failure came from."""

import asyncio
import json
from contextlib import suppress

import httpx
import pytest
from pydantic import SecretStr

import outlast
from outlast.state import failure
from outlast.state.data import freeze
from outlast.state.entries import ErrorSummary, Failed
from outlast.state.tracebacks import MAX_PART


def price_of(item):
    local = "-".join(["never", "stored"])
    return item["unit_price"], local


LINE = price_of.__code__.co_firstlineno + 2


@outlast.step
async def total(item: dict) -> int:
    return price_of(item)


@outlast.task
async def bill() -> int:
    return await total({"sku": "mug"})


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def read(store, work, id="r"):
    async def go():
        async with outlast.connect(store) as client:
            return await work(await client.get(id))

    return asyncio.run(go())


def error_of(store, job):
    with pytest.raises((KeyError, ValueError, TimeoutError)):
        outlast.run(job, id="r", store=store)
    return read(store, lambda run: run.state()).error


def log_of(store):
    async def lines(run):
        return [line async for line in run.log()]

    return read(store, lines)


def test_a_failure_names_its_line_and_its_call_and_no_variable(store):
    error = error_of(store, bill())

    assert error.location == f"{__file__}:{LINE} in price_of"
    assert (error.call.name, error.call.arguments) == ("total", "item={'sku': 'mug'}")
    assert error.checkpoint == 1
    frames = [line.split()[-1] for line in error.traceback.splitlines() if "File " in line]
    assert frames == ["bill", "total", "price_of"]
    assert error.traceback.endswith("KeyError: 'unit_price'")
    assert "never-stored" not in error.traceback
    *_, of_call, of_run = log_of(store)
    assert of_run.value["traceback"] == error.traceback
    assert of_call.value["location"] == error.location


def test_a_failure_that_is_replayed_keeps_the_frames_of_its_call(store):
    crashes = [MemoryError]

    @outlast.task
    async def crashing() -> int:
        try:
            return await total({})
        finally:
            if crashes:
                raise crashes.pop()

    with suppress(MemoryError):
        outlast.run(crashing(), id="r", store=store)

    assert error_of(store, crashing()).location.endswith("in price_of")


def test_causes_and_the_members_of_a_group_are_kept(store):
    @outlast.task
    async def grouped() -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(total({}))
        except ExceptionGroup as failed:
            raise ValueError("no invoice") from failed

    error = error_of(store, grouped())

    assert "| KeyError: 'unit_price'" in error.traceback
    assert "in price_of" in error.traceback
    assert "the direct cause" in error.traceback
    assert (error.location.split()[-1], error.call.name) == ("grouped", "total")


def test_the_failed_call_is_the_innermost(store):
    @outlast.step
    async def outer() -> int:
        return await total({})

    @outlast.task
    async def nested() -> int:
        return await outer()

    assert error_of(store, nested()).call.name == "total"


def test_a_parent_names_the_child_that_failed_it(store):
    @outlast.task
    async def parent() -> int:
        return await (await outlast.spawn(bill(), id="kid")).result()

    error = error_of(store, parent())

    assert (error.child, error.location.split()[-1]) == ("r/kid", "price_of")


def test_a_timeout_shows_where_the_body_had_got_to_in_each_attempt(store):
    @outlast.step(timeout=0.01, retry=outlast.Retry(attempts=2, delay=0))
    async def stuck() -> None:
        await asyncio.Event().wait()

    @outlast.task
    async def waiting() -> None:
        await stuck()

    assert error_of(store, waiting()).location.endswith("in stuck")
    [retry] = [line for line in log_of(store) if line.name == "call.retrying"]
    assert "asyncio.Event().wait()" in retry.value["traceback"]


def test_secrets_are_masked_in_causes_too(store, monkeypatch):
    monkeypatch.setenv("OUTLAST_SANDBOX", "none")
    token, key, password = (f"{name}-0123456789" for name in ("token", "key", "password"))

    @outlast.task
    async def leaky() -> None:
        await outlast.shell("true", env={"TOKEN": SecretStr(token)})
        request = httpx.Request("GET", "http://shop.test", headers={"x-api-key": key})
        cause = httpx.ConnectError(f"{token} {key} postgres://me:{password}@db", request=request)
        raise ValueError(f"refused {token}") from cause

    error = error_of(store, leaky())

    assert "ConnectError: REDACTED REDACTED postgres://me:REDACTED@db" in error.traceback
    assert "0123456789" not in json.dumps([error.message, *(x.value for x in log_of(store))])


def test_a_traceback_is_bounded_however_large_or_tangled_the_error():
    error = first = ExceptionGroup("many", [ValueError("x" * 10**5) for _ in range(500)])
    for _ in range(5000):
        later = KeyError("y" * 10**4)
        later.__cause__, error = error, later
    first.__cause__ = error

    for one in first, error:
        entry = Failed(value=failure.frozen(one), error=failure.summary(one), ended_by=[])
        assert 0 < len(failure.traceback_in(entry).text) <= 3 * MAX_PART


def test_a_failure_that_was_stored_without_a_traceback_still_reads():
    stored = failure.describe(KeyError("old"))
    entry = Failed(value=freeze(stored), error=ErrorSummary("KeyError", "'old'"), ended_by=[])

    assert failure.traceback_in(entry) is None
    assert failure.rebuild(stored).args == ("old",)


def test_a_resume_reaches_a_child_that_failed_its_parent_inside_a_step(store):
    broken = [True]

    @outlast.task
    async def kid() -> None:
        assert not broken

    @outlast.step
    async def delegate() -> None:
        await (await outlast.spawn(kid(), id="kid")).result()

    @outlast.task
    async def parent() -> None:
        await delegate()

    with pytest.raises(AssertionError):
        outlast.run(parent(), id="r", store=store)
    assert read(store, lambda run: run.state()).error.child == "r/kid"

    read(store, lambda run: run.resume())

    assert read(store, lambda run: run.state(), "r/kid").status == "queued"
