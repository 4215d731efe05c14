import pytest
from e2b import CommandExitException, InvalidArgumentException, NotFoundException, PtySize, Sandbox

from tests.support.worker import wait_until


def test_the_default_user_is_at_home_and_has_sudo(sandbox):
    run = sandbox.commands.run

    assert run("id -un; pwd; ls; sudo -E A=1 id -un").stdout.split() == [
        "user",
        "/home/user",
        "from-the-image",
        "root",
    ]
    assert run("id -u; pwd", user="root").stdout.split() == ["0", "/root"]
    with pytest.raises(InvalidArgumentException, match="'user' and 'root'"):
        run("true", user="nobody")
    with pytest.raises(InvalidArgumentException, match="does not exist"):
        run("true", cwd="absent")


def test_a_command_has_its_variables_and_fails_with_its_output(server):
    sandbox = Sandbox.create(envs={"A": "sandbox", "B": "sandbox"})
    with pytest.raises(CommandExitException) as raised:
        sandbox.commands.run("echo $A $B; echo oh >&2; exit 3", envs={"B": "command"})

    assert (raised.value.exit_code, raised.value.stdout, raised.value.stderr) == (
        3,
        "sandbox command\n",
        "oh\n",
    )


def test_commands_overlap_and_take_input_and_signals(sandbox):
    cat = sandbox.commands.run("cat", background=True, stdin=True)
    sleep = sandbox.commands.run("sleep 600", background=True)
    assert {one.pid for one in sandbox.commands.list()} == {cat.pid, sleep.pid}

    cat.send_stdin("hello")
    cat.close_stdin()
    assert (cat.wait().stdout, sleep.kill()) == ("hello", True)
    with pytest.raises(CommandExitException):
        sleep.wait()
    with pytest.raises(NotFoundException):
        sandbox.commands.connect(sleep.pid)


def test_output_is_streamed_whole_and_a_child_may_outlive_its_command(sandbox):
    loop = "(until [ -e go ]; do sleep 0.01; done; echo late; touch went) &"
    sandbox.files.write("large", text := "0123456789" * 500_000)

    assert sandbox.commands.run(f"{loop} cat large").stdout == text
    sandbox.files.write("go", "")
    wait_until(lambda: sandbox.files.exists("went"), "the child")


def test_a_command_goes_on_when_its_client_leaves_and_can_be_followed_again(sandbox):
    command = sandbox.commands.run("read line; echo got $line", background=True, stdin=True)
    command.disconnect()
    again = sandbox.commands.connect(command.pid)
    sandbox.commands.send_stdin(command.pid, "it\n")

    assert again.wait().stdout == "got it\n"


def test_a_command_goes_on_while_its_client_does_not_read_and_no_output_is_lost(sandbox):
    script = "for n in {1..400}; do printf '%100000d\\n' $n; done; touch finished"
    command = sandbox.commands.run(script, background=True, timeout=0)

    wait_until(lambda: sandbox.files.exists("finished"), "the command's end")
    assert [*map(int, command.wait().stdout.split())] == [*range(1, 401)]


def test_a_terminal_can_be_resized(sandbox):
    terminal, output = sandbox.pty.create(PtySize(rows=24, cols=80)), []
    sandbox.pty.resize(terminal.pid, PtySize(rows=24, cols=123))
    sandbox.pty.send_stdin(terminal.pid, b"sleep 0\necho width $COLUMNS; exit\n")

    assert terminal.wait(on_pty=output.append).exit_code == 0
    assert b"width 123" in b"".join(output)


def test_a_sandbox_goes_on_after_a_command_took_too_much_memory(start_server):
    server = start_server()
    server.kill()
    server.environment["OUTLAST_MEMORY"] = "100M"
    server.start()
    sandbox = Sandbox.create()
    with pytest.raises(CommandExitException) as raised:
        sandbox.commands.run("echo kept >a; cat /dev/zero >/tmp/hog")

    assert "OUTLAST_MEMORY" in raised.value.error
    assert sandbox.commands.run("cat a").stdout == "kept\n"


def test_a_command_that_is_too_large_is_refused_and_ends_no_other(sandbox):
    cat = sandbox.commands.run("cat", background=True, stdin=True)

    with pytest.raises(InvalidArgumentException, match="Ask for less"):
        sandbox.commands.run("true", envs={f"V{n}": "x" * 100_000 for n in range(90)})
    assert [process.pid for process in sandbox.commands.list()] == [cat.pid]
