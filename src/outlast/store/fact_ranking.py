"""Ranks the facts that a search found by meaning or by words."""

import math
from collections.abc import Mapping, Set


def best_first(
    query: Set[str], words: Mapping[str, Set[str]], distances: Mapping[str, float]
) -> list[str]:
    """Orders the keys of `words`. `distances` has those that were found by meaning.

    A fact gets up to 1 for its nearness, and up to 1 for its share of the query's words. Adding
    ranks instead would put a fact that only has the query's "the" above the one that answers it.
    """
    nearness, shares = _nearness(distances), _shares(query, words)
    return sorted(words, key=lambda key: (-nearness.get(key, 0) - shares[key], -shares[key], key))


def _nearness(distances: Mapping[str, float]) -> dict[str, float]:
    """1 for the nearest and 0 for the farthest, since each model has a scale of its own."""
    least, most = min(distances.values(), default=0), max(distances.values(), default=0)
    return {key: 1 - (d - least) / (most - least or 1) for key, d in distances.items()}


def _shares(query: Set[str], words: Mapping[str, Set[str]]) -> dict[str, float]:
    """A word counts for more when few of the facts have it."""
    weights = {}
    for word in query:
        holders = sum(word in held for held in words.values())
        weights[word] = math.log(1 + len(words) / max(holders, 1))
    total = math.fsum(weights.values()) or 1
    return {key: math.fsum(weights[w] for w in query & held) / total for key, held in words.items()}
