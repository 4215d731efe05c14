import pytest

from tests.crashes.tasks.lasting import recall, remember

pytestmark = pytest.mark.stores


def test_a_fact_commits_with_its_step_or_not_at_all(world):
    run = world.queue(remember("red", in_a_step=True))

    world.serve(remember, kill_at="noted").work_until_killed()
    assert (world.client.run(recall()), run.files()) == (None, {})

    world.serve(remember, kill_at="remembered").work_until_killed()
    assert (world.client.run(recall()), run.files()) == ("red", {"colour": "red"})


def test_a_put_that_has_returned_survives_a_kill_and_is_not_made_again(world):
    run = world.queue(remember("red"))
    world.serve(remember, kill_at="remembered").work_until_killed()
    assert world.client.run(recall()) == "red"

    world.worker(world.start(remember("blue"), "later")).result()
    run.wait_for("done", world.serve(remember))

    assert world.client.run(recall()) == "blue"
