"""The manual's pages, and their fenced blocks."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_PATTERNS = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**/*.md", "examples/README.md")
PAGES = sorted(str(path.relative_to(ROOT)) for pattern in _PATTERNS for path in ROOT.glob(pattern))

_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str
    line: int

    def compiled(self, page, flags=0):
        """Tracebacks name the page and its line."""
        return compile("\n" * self.line + self.text, ROOT / page, "exec", flags)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, *languages):
    text = read(page)
    return [
        Block(found[1], found[2], text.count("\n", 0, found.start(2)))
        for found in _FENCED.finditer(text)
        if found[1] in languages
    ]


def prose(page):
    return _FENCED.sub("", read(page))
