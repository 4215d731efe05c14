"""What the scripted model decides, and the files that must come of it."""

import hashlib
import random
from collections.abc import Sequence
from pathlib import Path

CALLS_A_TURN = 6
BUILD_LOG = "build.log"

Files = dict[str, bytes]


def choose(seed: int, turn: int, paths: Sequence[str]) -> str:
    return random.Random(f"{seed} {turn}").choice(paths)


def addition(turn: int, lines: int) -> str:
    """It holds the file's length, so that a stale read shows in the final files."""
    return f"\n\ndef lines_before_turn_{turn}() -> int:\n    return {lines}\n"


def expected_files(source: Files, seed: int, turns: int) -> Files:
    """Worked out in memory, with no help from outlast."""
    paths, files = sorted(source), {**source, BUILD_LOG: b""}
    for turn in range(turns):
        path = choose(seed, turn, paths)
        files[path] += addition(turn, files[path].count(b"\n")).encode()
        files[BUILD_LOG] += f"{hashlib.sha256(files[path]).hexdigest()}  {path}\n".encode()
    return files


def expected_effects(turns: int) -> set[str]:
    return {f"{'notify' if turn % 2 else 'publish'} {turn}" for turn in range(turns)}


def read_files(directory: Path) -> Files:
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}
