"""How every file tool edits text: exactly, or not at all.

A model reads and writes lines that end in LF. The file keeps its encoding, its byte order mark, and
the ending of each line that the model left alone. No encoding is guessed.
"""

import codecs
import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from outlast.workspace.line_diff import LineDiff

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_BYTES = "latin-1"
"""Stands for an unknown encoding, since it maps each byte to a character and back."""
_LINE_END = re.compile(r"(?<!\r)\r*\n")
_NOT_ASCII = re.compile(r"(?:[^\x00-\x7f][\x30-\x7e]?)+")
"""A run of whole characters in a legacy encoding. In Shift-JIS, GBK and Big5 the last byte of a
character can look like ASCII."""
_ISO_2022 = re.compile(rb"\x1b\$[@AB()]")
"""Begins two-byte characters that are written with ASCII's bytes."""
_DECLARATION = re.compile(rb"(?:.*\n)?[ \t]*(?:#|<\?xml).*?coding[:=][ \t]*[\"']?([-\w.]+)")
"""The line with which a Python, Ruby or XML file names its encoding."""


class NotExact(ValueError):
    """A file cannot be edited exactly. The message follows the file's name, and is for a model."""


class Lines(NamedTuple):
    """Text in which every line ends in LF, and what each of those stands for."""

    text: str
    endings: list[str]

    @classmethod
    def of(cls, raw: str, ending: re.Pattern[str] = _LINE_END) -> "Lines":
        return cls(ending.sub("\n", raw), ending.findall(raw))

    def joined(self) -> str:
        lines = zip(self.text.split("\n"), [*self.endings, ""], strict=True)
        return "".join(line + ending for line, ending in lines)


@dataclass(frozen=True)
class TextFile:
    """A file's content. The default is that of a new file."""

    lines: Lines = field(default_factory=lambda: Lines("", []))
    encoding: str = "utf-8"
    mark: bytes = b""

    @classmethod
    def decode(cls, data: bytes) -> "TextFile":
        """Raises `NotExact` if `data` is not text."""
        mark = next(filter(data.startswith, _MARKS), b"")
        data, encoding = data[len(mark) :], _MARKS.get(mark, "utf-8")
        if encoding == "utf-8" and (b"\0" in data or _ISO_2022.search(data)):
            raise NotExact("is not a text file. Use the shell for it.")
        if not mark and data.isascii() and _declares_another_encoding(data):
            encoding = _BYTES
        try:
            raw = data.decode(encoding)
        except UnicodeDecodeError:
            if encoding != "utf-8":
                raise NotExact(f"is not valid {encoding}. Use the shell for it.") from None
            raw = data.decode(encoding := _BYTES)
        return cls(Lines.of(raw, _LINE_END if "\n" in raw else re.compile("\r")), encoding, mark)

    @property
    def text(self) -> str:
        """The content, with LF for every line ending."""
        return self.lines.text

    @property
    def is_legacy(self) -> bool:
        """Whether the encoding is unknown. Its bytes are then shown as Latin-1."""
        return self.encoding == _BYTES

    def find(self, old: str) -> list[int]:
        """Where in `text` each `old` starts, whichever line endings it and the file use."""
        wanted, starts = Lines.of(old).text, []
        start = self.text.find(wanted)
        while wanted and start >= 0:
            starts.append(start)
            start = self.text.find(wanted, start + len(wanted))
        return starts

    def replaced(self, starts: list[int], old: str, new: str) -> bytes:
        """The file's bytes with `new` for the `old` at each of `starts`, or else `NotExact`."""
        was, now, (text, own) = Lines.of(old), Lines.of(new), self.lines
        pieces, endings, position, line = [], [], 0, 0
        for start in starts:
            first = line + text.count("\n", position, start)
            last = first + len(was.endings)
            pieces += [text[position:start], now.text]
            endings += own[line:first]
            if "\r" in old and was.endings == own[first:last]:
                endings += now.endings  # The model has seen the endings, and chooses them.
            else:
                endings += self._endings_for(now, was.text, first)
            position, line = start + len(was.text), last
        return self._encode(Lines("".join(pieces) + text[position:], endings + own[line:]))

    def rewritten(self, content: str) -> bytes:
        """The file's bytes with `content` for all of its text, or else `NotExact`."""
        now = Lines.of(content)
        if "\r\n" not in content:
            now = Lines(now.text, self._endings_for(now, self.text, 0))
        return self._encode(now)

    def _endings_for(self, now: Lines, old: str, first: int) -> list[str]:
        """The endings for lines that replace `old`, which starts on the line numbered `first`.

        A line that stays or moves keeps its own. Any other takes that of the line in its place.
        """
        olds, news, own = old.split("\n"), now.text.split("\n"), self.lines.endings or ["\n"]
        had = [own[min(first + number, len(own) - 1)] for number in range(len(olds))]
        changes = LineDiff(olds, news).get_opcodes()
        removed: defaultdict[str, deque[str]] = defaultdict(deque)
        for kind, start, end, _, _ in changes:
            for number in range(start, end) if kind != "equal" else ():
                removed[olds[number]].append(had[number])
        endings = []
        for kind, start, end, new_start, new_end in changes:
            for offset, line in enumerate(news[new_start:new_end]):
                in_place = had[max(min(start + offset, end - 1), 0)]
                if kind == "equal":
                    endings.append(in_place)
                elif removed[line]:
                    endings.append(removed[line].popleft())
                else:
                    asked = now.endings[len(endings) : len(endings) + 1] == ["\r\n"]
                    endings.append("\r\n" if asked else in_place)
        return endings[:-1]

    def _encode(self, lines: Lines) -> bytes:
        if self.is_legacy:
            had, has = (Counter(_NOT_ASCII.findall(text)) for text in (self.text, lines.text))
            if runs := list(has - had):
                raise NotExact(
                    f"is not in UTF-8, so {runs[0][:20]!a} cannot be written to it exactly. "
                    "Nothing was changed. Change only ASCII that does not touch other characters, "
                    "use an escape, or use the shell and name the encoding."
                )
        try:
            return self.mark + lines.joined().encode(self.encoding)
        except UnicodeEncodeError as error:
            raise NotExact(
                f"cannot hold {error.object[error.start]!a}. Nothing was changed. Use an escape."
            ) from None


def _declares_another_encoding(data: bytes) -> bool:
    found = _DECLARATION.match(data)
    try:
        return found is not None and not codecs.lookup(found[1].decode()).name.startswith("utf")
    except LookupError:
        return False
