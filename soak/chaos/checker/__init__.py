"""Holds the journals to the tapes and to the world's record. It uses none of outlast's code."""

from soak.chaos.checker import checkpoints, coverage, effects, endings, tenures
from soak.chaos.evidence import Evidence
from soak.figures import Figure


def check(evidence: Evidence) -> list[Figure]:
    return [
        coverage.faults(evidence),
        coverage.takeovers(evidence),
        coverage.doubts(evidence),
        checkpoints.kept(evidence),
        checkpoints.final_files(evidence),
        tenures.one_at_a_time(evidence),
        effects.not_repeated(evidence),
        endings.all_finished(evidence),
    ]
