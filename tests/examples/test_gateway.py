import re
import socket
from contextlib import contextmanager

from tests.examples.stand_ins import serve_the_gateway
from tests.support.worker import PATIENCE_S


@contextmanager
def open_thread(gateway, name):
    def listening():
        return re.search(r"Listening on port (\d+)\n", gateway.stderr)

    gateway.wait_until(listening, "it listened")
    with (
        socket.create_connection(("127.0.0.1", int(listening()[1])), PATIENCE_S) as connection,
        connection.makefile("rw") as user,
    ):
        say(user, name)
        assert user.read(len("Thread: ")) == "Thread: "
        yield user


def say(user, text):
    print(text, file=user, flush=True)


def read_until(user, text):
    lines = []
    while not lines or text not in lines[-1]:
        line = user.readline()
        assert line, f"The gateway hung up after {lines}."
        lines += [line.strip()] if line.strip() else []
    return lines


def steps(first, last):
    return [f"[step {number} of 90]" for number in range(first, last + 1)]


def test_after_a_kill_the_user_is_told_and_the_work_goes_on_from_its_step(world):
    first = world.process(serve_the_gateway, hold_at="tidy up 43")
    with open_thread(first, "ann") as ann:
        say(ann, "tidy up")
        assert read_until(ann, "step 43") == steps(1, 43)
        first.wait_at("tidy up 43").kill()

    second = world.process(serve_the_gateway)
    second.wait_at("tidy up 43")  # It does not wait for the user to come back.
    with open_thread(second, "ann") as ann:
        assert read_until(ann, "Finished") == [
            *steps(1, 43),
            "[The work has resumed after a restart (crash).]",
            *steps(44, 90),
            "Finished with message 1: tidy up",
        ]

    assert [p for p in second.points if "tidy" in p] == [f"tidy up {n}" for n in range(43, 91)]
    tokens = [line.value for line in world.client.log("thread-ann") if line.name == "token"]
    assert tokens == ["Finished ", "with ", "message ", "1: ", "tidy ", "up "]


def test_each_thread_keeps_its_own_conversation_and_waking_is_not_a_restart(world):
    gateway = world.process(serve_the_gateway)
    with open_thread(gateway, "ann") as ann, open_thread(gateway, "bob") as bob:
        say(ann, "one")
        assert read_until(ann, "Finished")[-1] == "Finished with message 1: one"
        gateway.wait_until(lambda: len(world.client.list("waiting")) == 2, "both were idle")

        say(ann, "two")
        say(bob, "three")

        assert read_until(ann, "Finished") == [*steps(1, 90), "Finished with message 2: two"]
        assert read_until(bob, "Finished") == [*steps(1, 90), "Finished with message 1: three"]


def test_a_closed_thread_ends_its_run_and_hangs_up(world):
    gateway = world.process(serve_the_gateway)
    with open_thread(gateway, "ann") as ann:
        say(ann, "/close")
        assert ann.read() == "[The thread is closed.]\n"
    with open_thread(gateway, "ann") as ann:
        assert ann.read() == "[The thread is closed.]\n"

    assert [run.status for run in world.client.list()] == ["done"]
