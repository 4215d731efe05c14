import shlex
import subprocess
from pathlib import Path

import pytest

from tests.cli.terminal import finished, read_until
from tests.support.model_server import KEY, OPENAI, Call, ModelServer, Reply, replies


@pytest.fixture
def server(monkeypatch):
    script = replies(
        Reply("Writing.\x1b[2J", [Call("shell", command="echo $GREETING >> note.txt")]),
        Reply("Wrote it.\nAll done."),
    )
    with ModelServer(script) as server:
        for name, value in {**server.env, "GREETING": "hello", "OUTLAST_SANDBOX": "none"}.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.long
def test_the_agent_works_on_a_copy_of_the_source(outlast, server):
    Path("source").mkdir()
    Path("source/note.txt").write_text("first\n")
    command = f"agent Greet --id a --model {OPENAI} --source source --env GREETING"
    result = outlast(command, "--constraint", "Be brief")

    assert result.json == "Wrote it.\nAll done."
    assert "shell(command='echo $GREETING" in result.err
    assert " first\n+hello\n" in outlast("diff a --patch").out
    assert Path("source/note.txt").read_text() == "first\n"
    assert "Be brief" in server.requests[0].text
    assert outlast.state("a")["goal"] == "Greet"

    roles = [message["role"] for message in outlast("show a --conversation --json").json]
    assert roles == ["system", "user", "assistant", "tool", "assistant"]
    assert (
        "assistant:\n    Writing.\\u001b[2J\n    -> shell" in outlast("show a --conversation").out
    )
    assert outlast.on_a_terminal(command).splitlines() == ["Wrote it.", "All done."]


@pytest.mark.parametrize("repository", ["top/sub", "top", "elsewhere"])
def test_the_printed_command_applies_the_changes_wherever_the_source_is(
    outlast, server, repository
):
    Path("top/sub").mkdir(parents=True)
    Path("top/sub/note.txt").write_text("first\n")
    subprocess.run(["git", "init", "-q", repository], check=True)
    result = outlast(f"agent Greet --id a --model {OPENAI} --source top/sub --env GREETING")

    diff, apply = result.err.rpartition("Apply them: ")[2].split(" | ")
    subprocess.run(shlex.split(apply), input=outlast(diff).stdout, check=True)

    assert Path("top/sub/note.txt").read_text() == "first\nhello\n"


def test_other_limits_for_a_run_that_exists_name_the_command_that_sets_them(outlast, server):
    command = f"agent Greet --id a --model {OPENAI}"
    for _ in "first", "again":
        assert "only when" not in outlast(f"{command} --budget tokens=50 --deadline 1h").err

    told = outlast(f"{command} --budget tokens=5000 --deadline 2h").err
    resume = "outlast resume a --budget tokens=5000 --deadline 7200s"
    assert "apply only when a run is created" in told
    assert resume in told

    outlast(resume)
    assert outlast(command).json == "Wrote it.\nAll done."


def test_progress_shows_a_rewind_and_no_query(outlast, server):
    answers = iter([Reply(calls=[Call("rewind", checkpoint=0, note="Too hasty")]), Reply("Done.")])
    server.script = lambda request: next(answers)

    progress = outlast(f"agent Greet --id a --model {OPENAI}").err

    assert "     2  agent.model\nRun 'a' was rewound to checkpoint 0: Too hasty\n" in progress
    assert "boundary" not in progress


def test_a_new_run_without_a_source_says_that_it_has_no_files(outlast, server):
    assert "starts with no files" in outlast(f"agent Greet --id a --model {OPENAI} --detach").err
    assert "starts with no files" not in outlast(f"agent --id a --model {OPENAI} --detach").err


def test_a_wrong_key_fails_at_once_and_the_printed_command_goes_on(outlast, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    failed = outlast(f"agent Greet --id a --model {OPENAI}")
    failed.refused("refused the key", code=1)

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert outlast(failed.err.rpartition("then: ")[2]).json == "Wrote it.\nAll done."


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"--model {OPENAI}", "needs a goal"),
        (f"' ' --model {OPENAI}", "goal is empty"),
        ("Greet --model nonsense", "provider:model"),
        (f"Greet --model {OPENAI} --env TOKEN=secret", "name alone"),
    ],
)
def test_a_bad_request_reaches_no_model(outlast, server, line, cause):
    outlast(f"agent {line} --id a").refused(cause)
    assert server.requests == []
    assert not Path(".outlast").exists()


@pytest.mark.long
def test_a_worker_executes_the_agent_with_the_settings_that_were_given_last(outlast, server):
    outlast(f"agent Greet --id a --model {OPENAI}-other --detach")
    queued = outlast(f"agent --id a --model {OPENAI} --env GREETING --detach")
    assert f"--model {OPENAI} --env GREETING --id a" in queued.out

    worker = outlast.worker("")
    assert outlast.until("a", "done")["result"] == "Wrote it.\nAll done."
    assert "+hello\n" in outlast("diff a --patch").out
    worker.terminate()
    assert finished(worker).code == 143


def test_a_second_instruction_is_sent_as_advised_and_the_run_keeps_its_flags(outlast, server):
    greet = Reply(calls=[Call("shell", command="echo [$GREETING] >> note.txt")])
    server.script = replies(*[greet, Reply("Done.")] * 3)
    command = f"agent --id a --model {OPENAI}"
    outlast(f"{command} Greet --network --env GREETING")

    for flags in "", "--env ''":
        refused = outlast(command, 'Don\'t stop: "again"')
        refused.refused("other input", "outlast signal a message")
        outlast(refused.err.rpartition("more: ")[2])
        assert outlast(f"{command} {flags}").json == "Done."

    assert r"Don't stop: \"again\"" in server.requests[-1].text
    assert "+[hello]\n+[hello]\n+[]\n" in outlast("diff a --patch").out


def test_a_refused_network_flag_leaves_the_run_as_it_was(outlast, server):
    command = f"agent Greet --id a --model {OPENAI}"
    outlast(command)
    outlast("signal a message '\"Again\"'")
    before = outlast("log a --json").out

    for detach in "", "--detach":
        outlast(f"{command} --network {detach}").refused("began without --network")

    assert outlast("log a --json").out == before


def test_the_agents_runs_are_checked_with_no_key(outlast, server, monkeypatch):
    parked = outlast(f"agent Greet --id a --model {OPENAI} --budget tokens=1")
    assert (parked.code, len(server.requests)) == (3, 1)
    monkeypatch.delenv("OPENAI_API_KEY")

    [replay] = outlast("check app.py --json").json["replays"]
    assert (replay["outcome"], len(server.requests)) == ("resumes", 1), replay


@pytest.mark.long
def test_the_agents_question_is_answered_at_the_terminal(outlast, server):
    server.script = replies(Reply(calls=[Call("ask_user", question="Tabs?")]), Reply("Done."))
    run, terminal = outlast.at_a_keyboard(f"agent Greet --id a --model {OPENAI}")
    assert "    Tabs?" in read_until(terminal, "Type your answer")
    terminal.write(b"Spaces, please\n")

    assert finished(run).json == "Done."
    assert "Spaces, please" in server.requests[-1].text


def test_the_agent_is_queued_with_its_priority(outlast, server):
    queued = outlast(f"agent Greet --id a --model {OPENAI} --priority 7 --detach --json")

    assert queued.json["priority"] == 7
