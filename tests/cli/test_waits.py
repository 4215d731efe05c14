import re
from pathlib import Path

from tests.cli.terminal import calls, finished, read_until


def test_signals_arrive_in_order_and_a_repeated_key_is_dropped(outlast):
    run = outlast.start("run waits.py:listen --id a")
    read_until(run.stderr, "Waiting for the signal 'word' until 20")
    assert re.search(r"receive +waiting +\d +\d+ s +the signal 'word', or", outlast("show a").out)

    outlast("signal a word bare").refused("is not JSON")
    for value in "1 --key k", "2 --key k", "":
        assert outlast(f"signal a word {value}").code == 0

    assert finished(run).json == [1, None]
    outlast("signal a word").refused("is done")


def test_off_a_terminal_the_printed_command_answers_an_approval(outlast):
    run = outlast.start("run waits.py:order --id a")
    assert "    Buy tea?\n" in read_until(run.stderr, "--deny): ")
    command = read_until(run.stderr, "\n")
    assert "approval: Buy tea?" in outlast("show a").out

    assert outlast(command, "--deny").code == 0
    assert finished(run).json == "denied"


def test_a_fork_warns_that_both_can_pay_until_the_run_has_ended(outlast):
    run = outlast.start("run waits.py:order --id a")
    read_until(run.stderr, "--deny): ")
    command = read_until(run.stderr, "\n")

    forked = outlast("fork a 1 --id b --json")
    assert forked.json["id"] == "b"
    assert re.search("awaits an approval: Buy tea.*both can pay", forked.err)

    outlast(command, "--deny")
    finished(run)
    assert outlast("fork a 1 --id c").err == ""


def test_on_a_terminal_a_childs_approval_is_asked_in_place(outlast):
    run, terminal = outlast.at_a_keyboard("run waits.py:parent --id a")
    terminal.write(b"n\n")  # Typed before there was a question.
    seen = read_until(terminal, "Approve?")
    assert "Run 'a/kid' asks for approval" in seen
    assert "Children: 1 " in seen
    terminal.write(b"maybe\n")
    read_until(terminal, "Approve?")
    terminal.write(b"y\n")

    assert finished(run).json == "first"
    assert [child["id"] for child in outlast("ls --parent a --json").json] == ["a/kid"]


def test_show_names_what_a_waiting_parents_child_needs(outlast):
    outlast("run waits.py:parent --id a --detach")
    outlast.worker()
    outlast.until("a", "waiting")
    command = outlast.until("a/kid", "waiting")["next"]

    assert command.startswith("outlast approve a/kid ")
    assert outlast.state("a")["next"] == command
    assert command in outlast("show a").out


def test_an_approval_that_is_answered_elsewhere_gives_way_to_the_next(outlast):
    run, terminal = outlast.at_a_keyboard("run waits.py:pair --id a")
    assert "One?" in read_until(terminal, "Approve?")
    outlast(outlast.state("a")["next"])

    assert "no longer needs an answer" in read_until(terminal, "Two?")
    terminal.write(b"n\n")
    assert finished(run).json == [True, False]


def test_a_question_in_words_is_answered_in_place(outlast):
    run, terminal = outlast.at_a_keyboard("run waits.py:curious --id a")
    assert "    Which colour?" in read_until(terminal, "Type your answer")
    terminal.write("grün\n".encode())
    assert finished(run).json == "grün"


def test_a_typed_answer_that_does_not_fit_is_asked_for_again(outlast):
    run, terminal = outlast.at_a_keyboard("run waits.py:haggle --id a")
    read_until(terminal, "Type your answer: a whole number.")
    terminal.write(b"forty\n")
    read_until(terminal, 'This needs a whole number, not "forty".')
    terminal.write(b"40\n")
    assert finished(run).json == 40


def test_a_process_without_the_app_checks_an_answer_that_outlives_its_worker(outlast):
    run, terminal = outlast.at_a_keyboard("run waits.py:haggle --id a")
    read_until(terminal, "Type your answer")
    run.kill()
    run.wait()
    call = outlast.state("a")["pending"][0]["call"]

    assert "needs a whole number" in outlast(f"resolve a {call} --done 4.5").err
    outlast(f"resolve a {call} --done 40 --by Ann --comment agreed")
    second = outlast(f"resolve a {call} --done 41")
    assert "answered with 40 by Ann" in second.err
    assert "(agreed)" in second.err
    assert outlast("run waits.py:haggle --id a").json == 40


def test_the_end_of_input_answers_nothing(outlast):
    run, terminal = outlast.at_a_keyboard("run waits.py:order --id a")
    read_until(terminal, "Approve?")
    terminal.write(b"\x04")
    read_until(terminal, "--deny): ")

    outlast(read_until(terminal, "\n"))
    assert finished(run).json == "first"


def test_resolve_ends_a_sleep(outlast):
    run = outlast.start("""run waits.py:nap --id a --input '{"seconds": 9999}'""")
    read_until(run.stderr, "Sleeping until 20")
    outlast(f"resolve a {outlast.state('a')['pending'][0]['call']} --done null")
    assert finished(run).json == "awake"


def test_cancel_with_no_worker_says_that_no_clean_up_ran(outlast):
    outlast.leave_waiting("listen", "a")

    assert "no clean-up ran" in outlast("cancel a").out
    outlast("run waits.py:listen --id a").refused("is cancelled", "no clean-up ran", code=1)
    assert calls() == ["quote"]


def test_cancel_reaches_a_run_that_is_attended(outlast):
    run = outlast.start("run waits.py:listen --id a")
    read_until(run.stderr, "Waiting for")
    outlast("cancel a")

    finished(run).refused("its clean-up ran", code=1)
    assert calls() == ["quote", "reserve"]


def test_a_parked_child_parks_the_command(outlast):
    result = outlast("""run waits.py:parent --id a --input '{"usd": 0}'""")
    result.refused("child 'a/kid'", "outlast resume a/kid --budget", code=3)


def test_a_poll_that_finds_no_signal_is_not_shown_as_a_failure(outlast):
    Path("polls.py").write_text(
        "import contextlib, outlast\n"
        "@outlast.task\n"
        "async def poll():\n"
        "    with contextlib.suppress(TimeoutError):\n"
        "        await outlast.receive('word', timeout=0)\n"
    )
    assert "receive(name='word') got nothing\n" in outlast("run polls.py:poll --id a").err
