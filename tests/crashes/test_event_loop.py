"""`make test-uvloop` would prove nothing if its switch did not reach the code under test."""

import asyncio

import outlast
from tests.support import event_loop


@outlast.task
async def loop_package() -> str:
    return type(asyncio.get_running_loop()).__module__.partition(".")[0]


def test_a_run_in_the_tests_process_is_on_the_chosen_loop(tmp_path):
    assert outlast.run(loop_package(), store=tmp_path) == event_loop.NAME


def test_a_run_in_a_worker_is_on_the_chosen_loop(world):
    assert world.worker(world.start(loop_package())).result() == event_loop.NAME
