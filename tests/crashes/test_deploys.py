"""A deploy adds an effect to the loop of a conversation that has had two turns."""

import pytest

from tests.crashes.tasks import deploys
from tests.support.worker import wait_until

pytestmark = pytest.mark.stores


@pytest.fixture
def run(world):
    run = world.queue(deploys.chat())
    run.handle.signal("message", "one")
    run.handle.signal("message", "two")
    old = world.serve(deploys.chat)
    wait_until(lambda: world.trace.count("answered") == 2, "two turns")
    run.wait_for("waiting", old)
    old.kill()
    run.handle.signal("message", "three")
    return run


@pytest.mark.long
def test_the_run_parks_and_goes_on_with_patched(world, run):
    careless = world.serve(deploys.chat_with_sms)
    assert run.wait_for("parked", careless).reason == "diverged"
    assert world.bank.requests == []
    careless.kill()

    run.handle.resume()
    run.handle.signal("message", "bye")
    run.wait_for("done", world.serve(deploys.chat_with_patched_sms))
    assert world.bank.payments == ["THREE"]


def test_the_answers_of_patched_survive_a_kill(world, run):
    world.serve(deploys.chat_with_patched_sms, kill_at="sent").work_until_killed()

    run.handle.signal("message", "four")
    run.handle.signal("message", "bye")
    run.wait_for("done", world.serve(deploys.chat_with_patched_sms))
    assert world.bank.payments == ["THREE", "FOUR"]
    assert world.trace.values("answered") == ["one", "two", "three", "four"]
