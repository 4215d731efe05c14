"""When the kills come, and the interval between pauses that copes with them best."""

import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

_SHORTEST_DELAY_S, _LONGEST_DELAY_S = 0.002, 0.2


class Kill(NamedTuple):
    turn: int
    """The turn of the attempt in which it comes, counting from 1."""
    delay_s: float
    """How long after the model's reply. At 0 the reply is paid for, and never arrives.

    A later kill comes sooner if the turn ends first, or as soon as an effect has happened.
    """


def seeded_kills(seed: str, every: int | None) -> Iterator[Kill | None]:
    """A kill for each attempt. Each turn has one chance in `every`, and with None no chance."""
    if every is None:
        yield from itertools.repeat(None)
    dice = random.Random(f"{seed} {every}")
    while True:
        turn = next(turn for turn in itertools.count(1) if dice.random() < 1 / every)
        delay_s = _SHORTEST_DELAY_S * (_LONGEST_DELAY_S / _SHORTEST_DELAY_S) ** dice.random()
        yield Kill(turn, dice.choice([0, delay_s]))


def best_interval(every: int, pause_s: float, turn_s: float) -> int:
    """The number of turns between pauses at which pausing and redoing take the least time."""

    if every == 1:
        return 1

    def seconds_a_turn(interval: int) -> float:
        turns_played = every * ((1 - 1 / every) ** -interval - 1)  # until that many in a row last
        return (pause_s + turns_played * turn_s) / interval

    return min(range(1, 500), key=seconds_a_turn)
