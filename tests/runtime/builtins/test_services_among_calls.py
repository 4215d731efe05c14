"""Services beside the other things that a run does."""

import asyncio
import os
from contextlib import suppress

import pytest

import outlast
from tests.runtime.builtins.test_services import GET, WEB, changes, fetch
from tests.support.world import needs_sandbox

pytestmark = needs_sandbox


async def serve_a_page(text="hello"):
    web = await outlast.service("web", WEB, 8000)
    await outlast.shell(f"echo -n {text} >page")
    return web


async def page():
    return (await outlast.shell(GET)).stdout


def test_a_child_has_its_own_services_on_the_same_port(here):
    @outlast.task
    async def child():
        unseen = await page()
        await serve_a_page("child")
        return unseen, await page()

    @outlast.task
    async def parent():
        await serve_a_page()
        return await (await outlast.spawn(child())).result(), await page()

    assert here.run(parent()) == [["", "child"], "hello"]


def test_concurrent_calls_take_turns_and_find_the_services_after_a_crash(here):
    @outlast.task
    async def serve():
        other = outlast.service("other", "sleep 600", env={"A": "b"})
        await asyncio.gather(serve_a_page(), other)
        here.crash_once()
        return await asyncio.gather(page(), page(), page())

    here.run_to_crash(serve())

    assert here.run(serve()) == ["hello"] * 3
    assert sorted(changes(here)) == [("other", "restarted"), ("web", "restarted")]


def test_an_effect_reaches_a_service_and_leaves_it_running(here):
    @outlast.effect(workspace=True)
    def publish(web: outlast.Service) -> str:
        return fetch.__wrapped__(web)

    @outlast.task
    async def serve():
        return publish(await serve_a_page()), await page()

    assert (here.run(serve()), changes(here)) == (["hello", "hello"], [])


def test_a_service_whose_start_is_cancelled_is_gone_and_the_others_go_on(here):
    @outlast.task
    async def serve():
        await serve_a_page()
        with suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                await outlast.service("mute", "touch half; sleep 600", port=8001)
        listing = (await outlast.shell("ls")).stdout
        return listing, await page(), [s.name for s in (await outlast.state()).services]

    assert here.run(serve()) == ["page\n", "hello", ["web"]]


def test_a_call_that_is_cancelled_while_services_restart_loses_none(here):
    @outlast.task
    async def serve():
        await outlast.service("web", f"[ -e page ] && sleep 0.5; {WEB}", 8000)
        await outlast.shell("echo -n hello >page")
        here.crash_once()
        with suppress(TimeoutError):
            async with asyncio.timeout(0.1):
                await outlast.shell("sleep 600")
        return await page()

    here.run_to_crash(serve())

    assert here.run(serve()) == "hello"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_that_exits_leaves_the_services_alone(here):
    @outlast.step(workspace=True)
    def forks() -> None:
        if not (pid := os.fork()):
            raise SystemExit
        os.waitpid(pid, 0)

    @outlast.task
    async def serve():
        await serve_a_page()
        forks()
        return await page()

    assert (here.run(serve()), changes(here)) == ("hello", [])


def test_a_cancelled_run_may_use_its_services_to_clean_up(fleet):
    @outlast.task
    async def serve():
        await serve_a_page()
        try:
            await outlast.shell("touch begun; sleep 600")
        finally:
            outlast.emit("last", await page())

    fleet.work(serve)
    run = fleet.queue(serve())
    fleet.until(run, lambda _: any((copy / "begun").exists() for copy in fleet.working_copies()))
    run.cancel()
    state = fleet.until(run, "cancelled")

    assert state.values["last"] == "hello"
