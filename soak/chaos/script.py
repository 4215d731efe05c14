"""What each run does in each turn, and the files that must come of it."""

import hashlib
import random

EFFECTS = ("publish", "notify", "charge", "ship")
"""Idempotent; reconciled; plain, and raising when in doubt; plain, and left to the operator."""
MIN_TURNS = 2
BULK_BYTES = 300_000
BULK_EVERY = 30
NOTES, BULK = "notes.txt", "bulk.bin"


def chance(run: str, *purpose: object) -> random.Random:
    """A run's ID holds the seed."""
    return random.Random(f"{run} {purpose}")


def run_ids(seed: int, count: int) -> list[str]:
    return [f"s{seed}-r{number}" for number in range(count)]


def children(run: str) -> list[str]:
    return ["a", "b"] if "/" not in run and chance(run, "children").random() < 0.1 else []


def budget(run: str) -> dict[str, float] | None:
    """Too small, so that the run parks until the operator raises it."""
    return {"turns": 3} if children(run) or chance(run, "budget").random() < 0.1 else None


def effect(run: str, turn: int) -> str:
    return chance(run, "effect", turn).choice(EFFECTS)


def is_bulky(run: str, turn: int) -> bool:
    return turn % BULK_EVERY == chance(run, "bulk").randrange(4)


def calls(run: str, turn: int) -> list[str]:
    bulk = ["build"] if is_bulky(run, turn) else []
    return [f"{name} {turn}" for name in ("think", *bulk, "edit", effect(run, turn))]


def bulk(run: str, turn: int) -> bytes:
    return chance(run, "bytes", turn).randbytes(BULK_BYTES)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def note(turn: int, found: bytes) -> bytes:
    """It names what the step found, so that a wrong restore shows even if it is written over."""
    return f"turn {turn} found {digest(found)}\n".encode()


def expected_files(run: str, turns: int) -> dict[str, str]:
    """Digests, worked out in memory with no help from outlast."""
    files = {NOTES: b""}
    for turn in range(turns):
        if is_bulky(run, turn):
            files[NOTES] += note(turn, files.get(BULK, b""))
            files[BULK] = bulk(run, turn)
        files[NOTES] += note(turn, files[NOTES])
    return {path: digest(content) for path, content in files.items()}
