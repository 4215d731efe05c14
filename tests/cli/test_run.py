import json
import os
import signal
from pathlib import Path

import pytest

from tests.cli.terminal import finished, read_until, wait_for


def calls():
    return Path("calls.txt").read_text().split() if Path("calls.txt").exists() else []


def test_stdout_holds_the_result_alone(outlast):
    invoice = {"invoice": {"due": "2030-01-31", "cents": 21}}
    result = outlast.in_a_process(f"run app.py:doubled --id a --input '{json.dumps(invoice)}'")
    assert result.json == {"due": "2030-01-31", "cents": 42}
    # A line of progress may come between the two.
    assert result.err.index("from print") < result.err.index("from a child\n")


def test_a_finished_run_prints_its_stored_result(outlast):
    assert outlast("""run app.py:squares --id a --input '{"count": 4}'""").json == 14
    assert outlast("run app.py:squares --id a").json == 14
    assert calls() == ["0", "1", "2", "3"]


def test_a_failure_shows_the_users_frames_and_the_command_that_resumes(outlast):
    Path("broken").touch()
    failed = outlast("""run app.py:squares --id 'my run' --store s --input '{"count": 4}'""")
    assert (failed.code, failed.out) == (1, "")
    frames = [line for line in failed.err.splitlines() if line.startswith("  File ")]
    assert all("app.py" in frame for frame in frames)
    assert frames[0].endswith("in squares")
    assert frames[-1].endswith("in square")
    assert failed.err.count("Traceback") == 1

    Path("broken").unlink()
    resumed = outlast(failed.err.rpartition("then: ")[2])
    assert resumed.json == 14
    assert "resumed from checkpoint 3.\nFirst action: square(n=2)" in resumed.err
    assert calls() == ["0", "1", "2", "2", "3"]


@pytest.mark.parametrize(
    ("task", "cause"), [("unstorable", "cannot be stored"), ("misused", "inside the task")]
)
def test_outlasts_own_error_in_a_task_fails_the_run_with_no_traceback(outlast, task, cause):
    outlast(f"run app.py:{task} --id a").refused(cause, f"outlast run app.py:{task} --id a", code=1)


def test_a_task_that_exits_does_not_pass_for_done(outlast):
    result = outlast("run app.py:leaves --id a")
    assert (result.code, result.out) == (1, "")
    assert "sys.exit(0)" in result.err


def test_an_id_keeps_its_task_and_its_input(outlast):
    outlast("run app.py:squares --id a")
    outlast("""run app.py:squares --id a --input '{"count": 9}'""").refused("other input")
    outlast("run app.py:mail --id a").refused("belongs to the task squares")


@pytest.mark.parametrize("id", ["../../up", "naïve 名前", "[bold]x", "a'b\"c $HOME"])
def test_an_id_is_any_ordinary_text(outlast, id):
    assert outlast("run app.py:squares --detach --id", id).code == 0
    assert outlast(outlast.state(id)["next"]).json == 5
    assert id in outlast("ls").out


def test_detach_only_queues_and_records_the_options(outlast):
    state = outlast(
        "run app.py:squares --id a --detach --json --goal G --constraint one --constraint two "
        "--budget usd=2.5 --budget tokens=1000 --deadline 2999-01-01T01:00+01:00"
    ).json
    assert (state["status"], state["goal"], state["constraints"]) == ("queued", "G", ["one", "two"])
    assert state["budget"]["limit"] == {"usd": 2.5, "tokens": 1000}
    assert state["deadline"] == "2999-01-01T00:00:00+00:00"
    assert calls() == []


def test_detach_queues_a_failed_run_again(outlast):
    assert outlast("""run app.py:complain --id a --input '{"text": "no"}'""").code == 1
    assert outlast("run app.py:complain --id a --detach --json").json["status"] == "queued"


def test_a_run_at_its_budget_parks_until_it_gets_more(outlast):
    outlast("run app.py:squares --id a --budget usd=2").refused("outlast resume a", code=3)
    assert "2 of 2 usd" in outlast("show a").out
    assert "Next: outlast run app.py:squares --id a" in outlast("resume a --budget usd=10").out
    assert outlast("run app.py:squares --id a").json == 5


def test_a_run_past_its_deadline_parks_until_it_gets_another(outlast):
    outlast("run app.py:squares --id a --deadline 2001-01-01").refused("deadline", code=3)
    assert outlast(outlast.state("a")["next"]).code == 0
    assert outlast("run app.py:squares --id a").json == 5


@pytest.mark.long
@pytest.mark.parametrize(
    ("verdict", "code", "printed", "sent"),
    [
        ("""--done '"found"'""", 0, '"found"\n', 1),
        ("--retry", 0, '"receipt"\n', 2),
        ("--fail", 1, "", 1),
    ],
)
def test_an_effect_in_doubt_parks_until_it_is_resolved(outlast, verdict, code, printed, sent):
    Path("crash").touch()
    assert outlast.in_a_process("run app.py:mail --id a").code == -signal.SIGKILL
    assert "its worker has gone" in outlast("ls").out

    parked = outlast("run app.py:mail --id a")
    call = outlast.state("a")["pending"][0]["call"]
    parked.refused("from checkpoint 1, after a crash", f"outlast resolve a {call}", code=3)
    assert "may or may not have happened" in " ".join(outlast("show a").out.split())
    outlast(f"resolve a {call}").refused("exactly one")
    assert outlast(f"resolve a {call} {verdict} --json").json["status"] == "queued"

    result = outlast("run app.py:mail --id a")
    assert (result.code, result.out, calls().count("sent")) == (code, printed, sent)


@pytest.mark.long
def test_a_second_command_follows_and_takes_over_from_a_killed_one(outlast):
    first = outlast.start("run app.py:held --id a")
    read_until(first.stderr, "…  hold")
    second = outlast.start("run app.py:held --id a")
    read_until(second.stderr, "Another worker")
    first.kill()
    read_until(second.stderr, "First action: hold")
    Path("go").touch()
    assert finished(second).json == "let go"
    assert calls() == ["1", "holding", "holding"]


@pytest.mark.long
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_call_in_flight_commit(outlast, stop):
    worker = outlast.start("run app.py:held --id a")
    wait_for(lambda: "holding" in calls())
    worker.send_signal(stop)
    read_until(worker.stderr, "Stopping")
    Path("go").touch()
    finished(worker).refused("Next: outlast run app.py:held --id a", code=128 + stop)
    assert outlast("run app.py:held --id a").json == "let go"
    assert calls() == ["1", "holding"]


@pytest.mark.parametrize("task", ["hung", "held"])
def test_a_call_that_cannot_be_stopped_does_not_keep_the_process_alive(outlast, task):
    worker = outlast.start(f"run app.py:{task} --id a --grace 0")
    wait_for(lambda: "holding" in calls())
    worker.terminate()
    finished(worker).refused(code=143)
    assert outlast.state("a")["status"] == "queued"


def test_a_stop_that_the_kernel_gives_to_another_thread_wakes_an_idle_loop(outlast):
    Path("idle.py").write_text(
        "import asyncio, signal, threading, outlast\n"
        "def stop_this_thread(go):\n"
        "    open(go).close()\n"
        "    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)\n"
        "    threading.Event().wait()\n"
        "@outlast.step\n"
        "async def hang():\n"
        "    await asyncio.to_thread(stop_this_thread, 'go')\n"
        "@outlast.task\n"
        "async def idle():\n"
        "    await hang()\n"
    )
    os.mkfifo("go")
    worker = outlast.start("run idle.py:idle --id a --grace 0")
    wait_for(lambda: "call.started" in outlast("log a").out)
    Path("go").write_text("")

    finished(worker).refused(code=143)
    assert outlast.state("a")["status"] == "queued"


def test_progress_accounts_for_many_quick_steps_in_few_lines(outlast):
    lines = outlast("""run app.py:squares --id a --input '{"count": 600}'""").err.splitlines()
    counted = [line.split()[0].strip("(").replace(",", "") for line in lines if "more line" in line]
    shown = [line for line in lines if "square(n=" in line and "…" not in line]
    assert len(lines) < 200
    assert len(shown) + sum(map(int, counted)) >= 600


def test_progress_names_a_retry_and_its_cause(outlast):
    assert (
        "flaky failed: ConnectionError: try later (attempt 1"
        in outlast("run app.py:retried --id a").err
    )


def test_the_command_for_a_rolled_back_calls_files_works_as_printed(outlast):
    Path("spoils.py").write_text(
        "import outlast\n"
        "@outlast.step(workspace=True)\n"
        "def write():\n"
        "    (outlast.workspace() / 'notes').write_text('half')\n"
        "    raise ValueError\n"
        "@outlast.task\n"
        "def spoil():\n"
        "    write()\n"
    )
    told = outlast("run spoils.py:spoil --id a --store elsewhere").err
    command = told.partition("What it left: ")[2].splitlines()[0]

    assert outlast(command).code == 0
    assert Path("DIR/notes").read_text() == "half"


def test_a_run_goes_on_when_nobody_reads_its_progress(outlast):
    worker = outlast.start("run app.py:squares --id a")
    worker.stderr.close()
    assert (worker.stdout.read(), worker.wait()) == (b"5\n", 0)
