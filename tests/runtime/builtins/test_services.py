"""Services in a run. tests/sandbox has what they are like in each back end."""

import urllib.request
from contextlib import suppress

import pytest
from pydantic import SecretStr

import outlast
from outlast.state.data import thaw
from outlast.store.store import Store
from tests.support.world import needs_sandbox

pytestmark = needs_sandbox
WEB = "echo >>~/starts; exec python3 -u -m http.server --bind 127.0.0.1 8000"
GET = r"exec 3<>/dev/tcp/127.0.0.1/8000; printf 'GET /page HTTP/1.0\r\n\r\n' >&3; tail -1 <&3"
# It writes only once a call has committed, and the task has said so.
NOTES = "until [ -e ~/go ]; do sleep 0.01; done; echo noted >notes; touch ~/gone; sleep 600"


def changes(here, id="r"):
    return [(line["name"], line["change"]) for line in here.events("run.service", id)]


def stored_bytes(here):
    store = Store(here.store)
    try:
        entries = store.entries(store.run("r"), 0)
        return repr([(entry, thaw(entry.value)) for entry in entries])
    finally:
        store.close()


async def let_the_service_write(here):
    [home] = here.store.glob("work/*/*/home")
    (home / "go").touch()
    while not (home / "gone").exists():
        await outlast.sleep(0.01)


@outlast.step(workspace=True)
def fetch(web: outlast.Service) -> str:
    return urllib.request.urlopen(f"{web.url}/page").read().decode()


@outlast.step(workspace=True)
async def fail(command: str) -> None:
    await outlast.shell(command)
    raise ValueError


def test_a_service_lives_across_calls_until_it_is_stopped(here):
    @outlast.task
    async def serve():
        web = await outlast.service("web", WEB, port=8000)
        await outlast.shell("echo -n hello >page")
        seen = [(await outlast.shell(GET)).stdout, fetch(web)]
        seen.append([service.name for service in (await outlast.state()).services])
        await web.stop()
        return [*seen, (await outlast.shell(GET)).stdout, (await web.output()).count("GET /page")]

    assert here.run(serve()) == ["hello", "hello", ["web"], "", 2]
    assert (changes(here), here.state().services) == ([], [])


def test_a_def_task_has_blocking_services(here):
    @outlast.task
    def serve():
        web = outlast.sync.service("web", WEB, port=8000)
        outlast.sync.shell("echo -n hello >page")
        page = fetch(web)
        web.stop()
        return page, "exited with code 143" in web.output()

    assert here.run(serve()) == ["hello", True]


@pytest.mark.stores
def test_after_a_crash_the_services_run_again_with_their_secrets_which_are_not_stored(here):
    @outlast.task
    async def serve():
        env = {"KEY": SecretStr("hunter2"), "PLAIN": "also-private"}
        await outlast.service("gone", "sleep 600")
        await (await outlast.service("gone", "sleep 601")).stop()
        web = await outlast.service("web", f"echo $KEY ${{#PLAIN}} >page; {WEB}", 8000, env=env)
        here.crash_once()
        return (await outlast.shell(GET)).stdout, fetch(web) == "hunter2 12\n"

    here.run_to_crash(serve())

    assert here.run(serve()) == ["********** 12\n", True]
    assert changes(here) == [("web", "restarted")]


def test_no_value_of_a_services_variables_is_stored(here):
    @outlast.task
    async def serve():
        env = {"KEY": SecretStr("hunter2"), "PLAIN": "also-private"}
        web = await outlast.service("web", f"echo $KEY; {WEB}", 8000, env=env)
        return await web.output()

    assert here.run(serve()).startswith("**********\n")
    assert "hunter2" not in stored_bytes(here)
    assert "also-private" not in stored_bytes(here)


def test_a_service_that_a_step_started_gets_its_secrets_from_the_worker(here, monkeypatch):
    @outlast.step
    async def start(key: str) -> outlast.Service:
        env = {"KEY": SecretStr(key + "2"), "PLAIN": "plain"}
        return await outlast.service("web", f"echo $KEY $PLAIN >page; {WEB}", 8000, env=env)

    @outlast.task
    async def serve():
        with pytest.raises(outlast.UsageError, match="Start it from the task"):
            await start("other")
        web = await start("hunter")
        here.crash_once()
        seen = (await outlast.shell(GET)).stdout
        here.crash_once("again")
        return seen, await web.output()

    monkeypatch.setenv("KEY", "hunter2")
    here.run_to_crash(serve())
    here.run_to_crash(serve())
    monkeypatch.delenv("KEY")
    seen, output = here.run(serve())

    assert seen == "********** plain\n"
    assert "could not be restarted. The value of KEY is not recorded" in output
    assert "hunter2" not in stored_bytes(here)


@pytest.mark.parametrize("replacement", ["failed", "rolled back", "made by a step"])
def test_a_service_is_restarted_with_the_variables_of_its_checkpoint(here, replacement):
    command = f'[ "$MODE" = bad ] && exit; echo -n $MODE >page; {WEB}'

    @outlast.step(workspace=True)
    async def replace(fails: bool) -> None:
        await outlast.service("web", command, 8000, env={"MODE": "new"})
        if fails:
            raise ValueError

    @outlast.task
    async def serve():
        await outlast.service("web", command, 8000, env={"MODE": "old"})
        with suppress(outlast.ServiceFailed, ValueError):
            if replacement == "failed":
                await outlast.service("web", command, 8000, env={"MODE": "bad"})
            else:
                await replace(fails=replacement == "rolled back")
        seen = (await outlast.shell(GET)).stdout
        here.crash_once()
        return [seen, (await outlast.shell(GET)).stdout]

    here.run_to_crash(serve())

    assert here.run(serve()) == ["new" if replacement == "made by a step" else "old"] * 2


def test_a_rollback_keeps_what_a_service_wrote_before_the_call_and_restarts_it(here, tmp_path):
    @outlast.task
    async def serve():
        await outlast.service("web", WEB, 8000)
        await outlast.service("notes", f"[ -e notes ] && sleep 600; {NOTES}")
        await let_the_service_write(here)
        with suppress(ValueError):
            await fail("true")
        with suppress(ValueError):
            await fail("rm notes; touch half")
        return (await outlast.shell("ls; cat notes; wc -l <~/starts")).stdout

    assert here.run(serve()).split() == ["notes", "noted", "2"]
    assert changes(here) == [("web", "restarted"), ("notes", "restarted")]


def test_a_rollback_takes_back_the_services_that_its_call_started_and_stopped(here):
    @outlast.step(workspace=True)
    async def swap(old: outlast.Service) -> None:
        await old.stop()
        await outlast.service("new", "sleep 600")
        raise ValueError

    @outlast.task
    async def serve():
        with suppress(ValueError):
            await swap(await outlast.service("old", "sleep 600"))
        return await outlast.Service("new").output(), await outlast.Service("old").output()

    assert here.run(serve()) == ["[The service 'new' is not running.]\n", ""]


@pytest.mark.parametrize("stop", ["suspension", "pause"])
def test_what_a_service_wrote_is_saved_before_its_run_leaves(fleet, tmp_path, stop):
    @outlast.task
    async def serve():
        await outlast.service("notes", NOTES)
        await let_the_service_write(fleet)
        outlast.emit("written")
        while stop == "pause" and not (tmp_path / "paused").exists():
            await outlast.sleep(0.01)
        await outlast.receive("go")

    fleet.work(serve)
    run = fleet.queue(serve())
    fleet.until(run, lambda state: "written" in state.values)
    if stop == "pause":
        run.pause()
    state = fleet.until(run, "paused" if stop == "pause" else "waiting")

    run.files(tmp_path / "out")
    assert (tmp_path / "out/notes").read_text() == "noted\n"
    assert [service.name for service in state.services] == ["notes"]


def test_a_rewind_and_a_fork_have_the_services_of_their_checkpoint(here):
    @outlast.task
    async def serve():
        web = await outlast.service("web", WEB, 8000)
        page = (await outlast.shell(f"echo -n hello >page; {GET}")).stdout
        await web.stop()
        await outlast.service("later", "sleep 600")
        return page

    here.run(serve())
    here.do("fork", 1, "fork")
    here.do("rewind", 1)

    for id in "r", "fork":
        assert [service.name for service in here.state(id).services] == ["web"]
        assert (here.run(serve(), id), changes(here, id)) == ("hello", [("web", "restarted")])


def test_continue_with_stops_the_services_for_good_and_keeps_their_files(here):
    @outlast.task
    async def serve(again: bool = False):
        if again:
            return (await outlast.shell("cat notes")).stdout, (await outlast.state()).services
        await outlast.service("notes", NOTES)
        await let_the_service_write(here)
        return await outlast.continue_with(serve(again=True))

    assert (here.run(serve()), changes(here)) == (["noted\n", []], [])


def test_a_service_that_died_is_not_restarted_and_still_says_why(here):
    @outlast.task
    async def serve():
        doomed = await outlast.service(
            "doomed", "until [ -e go ]; do sleep 0.01; done; echo oh; exit 3"
        )
        await outlast.shell("touch go")
        while "exited" not in await doomed.output():
            pass
        here.crash_once()
        return await doomed.output()

    here.run_to_crash(serve())

    assert (
        here.run(serve())
        == "[The service 'doomed' has exited with code 3. Its output ended:\noh]\n"
    )
    assert changes(here) == [("doomed", "exited")]


def test_a_service_that_writes_does_not_hide_a_crash_loop(here):
    @outlast.step(workspace=True)
    def crash() -> None:
        raise MemoryError

    @outlast.task
    async def serve():
        await outlast.service("web", WEB, 8000)
        crash()

    for _ in range(5):
        here.run_to_crash(serve())

    assert here.run_to_park(serve()).reason == "crash_loop"


@pytest.mark.parametrize(
    "bad",
    [{"name": ""}, {"command": None}, {"port": 0}, {"port": "80"}, {"ready_timeout": 0}],
    ids=str,
)
def test_a_bad_argument_is_refused_before_anything_is_recorded(here, bad):
    @outlast.task
    async def serve():
        with pytest.raises(outlast.UsageError):
            await outlast.service(**{"name": "web", "command": "true"} | bad)

    here.run(serve())
    assert here.state().checkpoint == 0


def test_a_commands_output_reaches_the_log_while_it_runs(fleet):
    @outlast.task
    async def talk():
        await outlast.shell("echo early; until [ -e go ]; do sleep 0.01; done; echo late")

    fleet.work(talk)
    run = fleet.queue(talk())

    def logged():
        return [line.value for line in run.log() if line.name == "shell.output"]

    fleet.until(run, lambda _: logged())
    (fleet.working_copies()[0] / "go").touch()

    assert fleet.until(run, "done").values == {}
    assert logged() == [{"stream": "stdout", "text": text} for text in ("early\n", "late\n")]
