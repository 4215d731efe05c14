"""A run records only its task's name, so two modules must not share one."""

import asyncio
import importlib
import runpy
import sys

import pytest

import outlast

SOURCE = """
import outlast

@outlast.task
def report():
    return {result}
"""
CLASH = r"named 'report'.*sales\.py.*stock\.py.*name="


@pytest.fixture
def define(fleet, tmp_path, monkeypatch):
    """Writes and imports a module whose task `report` returns its name, or this expression."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def define(name, result=None):
        (tmp_path / f"{name}.py").write_text(SOURCE.format(result=result or repr(name)))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield define
    for name in ("sales", "stock"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("passed", [False, True])
def test_a_worker_refuses_two_modules_tasks_of_one_name(here, define, passed):
    tasks = [define("sales").report, define("stock").report]

    async def work():
        async with outlast.connect(here.store) as client, asyncio.timeout(5):
            await client.work(*tasks * passed)

    with pytest.raises(outlast.UsageError, match=CLASH):
        asyncio.run(work())


def test_a_program_that_passes_the_task_it_means_gets_that_one(here, fleet, define):
    sales, _ = define("sales"), define("stock")

    @outlast.task
    def parent():
        return outlast.sync.spawn(sales.report()).result()

    assert here.run(sales.report(), id="run") == here.run(parent(), id="parent") == "sales"
    fleet.work(sales.report)
    assert fleet.queue(sales.report(), id="worked").result() == "sales"


def test_a_resumed_parents_queued_child_is_of_the_task_that_was_spawned(here, fleet, define):
    sales, _ = define("sales", "outlast.sync.receive('go')"), define("stock")

    @outlast.task
    def parent():
        return outlast.sync.spawn(sales.report(), id="child").result()

    with type(fleet)(fleet.store) as earlier:
        earlier.work(parent)
        earlier.until(earlier.queue(parent()), "waiting")
        earlier.until(earlier.client.get("r/child"), "waiting")
    here.do("signal", "go", "sales", id="r/child")

    assert here.run(parent()) == "sales"


def test_a_run_cannot_spawn_a_task_that_would_replace_one_of_its_workers(fleet, define):
    sales, stock = define("sales"), define("stock")
    parent = outlast.task(lambda: outlast.sync.spawn(stock.report()).result())
    fleet.work(parent, sales.report)

    with pytest.raises(outlast.UsageError, match=CLASH):
        fleet.queue(parent()).result()
    assert fleet.queue(sales.report(), id="later").result() == "sales"


@pytest.mark.parametrize("how", ["reloaded", "run as __main__", "unloaded for another"])
def test_a_module_may_define_its_task_again(fleet, define, how):
    sales = define("sales")
    run = fleet.queue(sales.report())
    define("sales", "'edited'")
    if how == "reloaded":
        importlib.reload(sales)
    elif how == "run as __main__":
        runpy.run_path(sales.__file__, run_name="__main__")
    else:
        del sys.modules["sales"]
        define("stock", "'edited'")

    fleet.work()
    assert fleet.until(run, "done").result == "edited"
