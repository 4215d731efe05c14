import re
import signal
from pathlib import Path
from textwrap import dedent

import pytest

from tests.cli.terminal import calls, edit, finished, read_until, wait_for


def holding(outlast, flags=""):
    outlast("run waits.py:slow --id a --detach")
    worker = outlast.worker(f"waits.py {flags}")
    wait_for(lambda: "holding" in calls())
    return worker


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_hands_the_run_on_and_never_looks_like_a_cancel(outlast, number):
    worker = holding(outlast, "--grace 0")
    worker.send_signal(number)

    assert finished(worker).code == 128 + number
    assert outlast.state("a")["status"] == "queued"
    Path("go").touch()
    assert outlast("run waits.py:slow --id a").json == "first"
    assert calls() == ["label", "holding", "holding", "quote"]


@pytest.mark.long
def test_sighup_lets_a_call_commit_and_goes_on_with_the_edited_code(outlast):
    worker = holding(outlast)
    edit('"first"', '"second"')
    worker.send_signal(signal.SIGHUP)
    read_until(worker.stderr, "Reloading")
    Path("go").touch()

    read_until(worker.stderr, "Run 'a' is done.")
    assert outlast.state("a")["result"] == "second"
    assert calls() == ["label", "holding", "quote"]
    assert worker.poll() is None


def test_sighup_with_broken_code_keeps_the_worker_as_it_is(outlast):
    worker = holding(outlast)
    edit('"first"', "1 / 0")
    worker.send_signal(signal.SIGHUP)

    assert "ZeroDivisionError" in read_until(worker.stderr, "Not reloaded")
    Path("go").touch()
    state = outlast.until("a", "done")
    assert (state["result"], state["recoveries"]) == ("first", [])


@pytest.mark.long
def test_sigterm_during_a_reload_stops_the_worker(outlast):
    worker = holding(outlast)
    worker.send_signal(signal.SIGHUP)
    read_until(worker.stderr, "Reloading")
    worker.terminate()
    Path("go").touch()

    assert finished(worker).code == 143
    assert outlast("run waits.py:slow --id a").json == "first"
    assert calls().count("holding") == 1


def starting(outlast):
    Path("late.py").write_text(
        "import os, sys, time\n"
        "print('loading', file=sys.stderr)\n"
        "while not os.path.exists('go'): time.sleep(0.01)\n"
    )
    worker = outlast.start("worker late.py")
    read_until(worker.stderr, "loading")
    return worker


def test_sigterm_during_start_up_is_a_clean_stop(outlast):
    worker = starting(outlast)
    worker.terminate()
    assert finished(worker).code == 143


@pytest.mark.long
def test_sighup_during_start_up_reloads_afterwards(outlast):
    worker = starting(outlast)
    worker.send_signal(signal.SIGHUP)
    Path("go").touch()
    read_until(worker.stderr, "Reloading")
    read_until(worker.stderr, "is ready")


def test_show_says_when_no_live_worker_knows_a_queued_runs_task(outlast):
    outlast("run app.py:squares --id a --detach")
    outlast.worker()

    shown = outlast("show a").out
    assert "No live worker knows the task squares" in shown
    assert "outlast run app.py:squares --id a" in shown


def test_detach_leaves_a_crash_loop_parked(outlast):
    while not outlast("ls --status parked --json").json:
        outlast("run app.py:leaves --id a")

    assert "worker died" in outlast("run app.py:leaves --id a --detach").err
    assert outlast.state("a")["reason"] == "crash_loop"


def test_a_steps_child_has_none_of_the_workers_signal_handlers(outlast):
    Path("forks.py").write_text(
        dedent("""
            import multiprocessing, signal, outlast

            def callable_handlers():
                handlers = map(signal.getsignal, (signal.SIGHUP, signal.SIGINT, signal.SIGTERM))
                return [h for h in handlers if callable(h) and h is not signal.default_int_handler]

            @outlast.task
            def look():
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    return pool.apply(callable_handlers)
        """)
    )
    outlast("run forks.py:look --id a --detach")
    outlast.worker("forks.py")
    assert outlast.until("a", "done")["result"] == []


@pytest.mark.parametrize("verb", ["worker", "serve --port 0", "check"])
def test_an_app_with_two_modules_tasks_of_one_name_is_refused(outlast, verb):
    for name in ("sales", "stock"):
        Path(f"{name}.py").write_text("import outlast\n@outlast.task\ndef report(): ...\n")
    Path("both.py").write_text("import sales, stock\n")
    assert outlast("run sales.py:report --id a").code == 0
    outlast.in_a_process(f"{verb} both.py").refused("'report'", "sales.py", "stock.py")


def test_a_worker_takes_the_run_with_the_higher_priority_first(outlast):
    for id, flag in {"low": "--priority -1", "usual": "", "urgent": "--priority 5"}.items():
        outlast(f"run app.py:squares --id {id} --detach {flag}")
    outlast("run app.py:squares --id x --detach --priority 1001").refused("--priority 10")
    worker = outlast.worker("app.py --concurrency 1")

    log = read_until(worker.stderr, "Run 'low' is done.")
    assert re.findall(r"Run '(\w+)' is done", log) == ["urgent", "usual", "low"]
