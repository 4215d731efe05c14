"""How far apart the writer keeps its batches."""

import time
from types import SimpleNamespace

import pytest

from outlast.store.writer import MAX_SPACING_S, _Pacing


@pytest.mark.parametrize(
    ("runs", "rate", "spacing"),
    [(1, 8000, 0), (64, 1000, 0), (16, 8000, 0.001), (640, 8000, MAX_SPACING_S)],
    ids=["a lone run", "a light load", "half of the runs", "no more than the limit"],
)
def test_batches_are_spaced_only_while_many_runs_commit_often(runs, rate, spacing):
    pacing, seconds = _Pacing(), 10
    writes = [SimpleNamespace(sender=number % runs) for number in range(rate * seconds)]
    pacing._since = now = time.monotonic()
    pacing.count(writes, now + seconds)
    assert pacing.spacing == pytest.approx(spacing)
