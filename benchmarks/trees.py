"""Seeded trees of files that look like source code: 1 to 6 KB each, and 50 to a directory."""

import keyword
import random
from pathlib import Path


def path_of(top: Path, number: int) -> Path:
    return top / f"package{number // 2000}/module{number // 50 % 40}/file{number % 50}.py"


def make_tree(top: Path, files: int) -> Path:
    rng = random.Random(files)
    words = [*keyword.kwlist, "\n    ", *(rng.randbytes(3).hex() for _ in range(200))]
    text = " ".join(rng.choices(words, k=200_000))
    for number in range(files):
        path, start = path_of(top, number), rng.randrange(len(text) - 6000)
        if number % 50 == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f"# {number}\n{text[start : start + rng.randrange(1000, 6000)]}")
    return top


def edit_three(top: Path, files: int, round: int) -> None:
    for number in random.Random(round).sample(range(files), 3):
        with path_of(top, number).open("a") as file:
            file.write(f"# edit {round}\n")
