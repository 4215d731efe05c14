"""Integers with more digits than Python will write in decimal."""

from dataclasses import dataclass

import pytest

import outlast

HUGE = 10**5000


@dataclass
class Key:
    modulus: int


@pytest.mark.parametrize("mark", [outlast.step, outlast.effect])
@pytest.mark.parametrize(
    "argument",
    [HUGE, -HUGE, [1, {"deep": HUGE}], {HUGE}, {HUGE: 1}, Key(HUGE)],
    ids=["bare", "negative", "nested", "in a set", "as a key", "in a dataclass"],
)
def test_a_huge_integer_identifies_a_call(here, mark, argument):
    ran = []
    use = mark(lambda value: ran.append(1), name="use")

    @outlast.task
    def task():
        use(argument)
        here.crash_once()

    here.run_to_crash(task())
    here.run(task())
    assert (ran, here.state().status) == ([1], "done")


def test_a_huge_integer_is_an_input_and_a_result(here):
    @outlast.step
    def successor(key: Key) -> Key:
        return Key(key.modulus + 1)

    @outlast.task
    def task(key: Key, more: list[int]) -> int:
        total = successor(key).modulus + sum(more) + outlast.sync.receive("more", type=int)
        here.crash_once()
        return total

    with outlast.sync.connect(here.store) as client:
        client.start(task(Key(HUGE), [HUGE]), id="r").signal("more", HUGE)
    here.run_to_crash(task(Key(HUGE), [HUGE]))
    assert here.run(task(Key(HUGE), [HUGE])) - 3 * HUGE == 1
    assert int(here.state().result, 16) - 3 * HUGE == 1


def test_a_huge_integer_is_kept_in_memory(here):
    @outlast.task
    def task():
        outlast.sync.memory("keys").put("modulus", [HUGE])
        return outlast.sync.memory("keys").get("modulus") == [HUGE]

    assert here.run(task())
