"""Text as the model sees it, and as it is on disk."""

import codecs
import re
from dataclasses import dataclass

from outlast.integrations._common.surrogates import SURROGATE, without_surrogates

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_MULTIBYTE = re.compile("[^\x00-\x7f\udc80-\udcff]")


@dataclass(frozen=True)
class TextFile:
    """A file's content, decoded so that encoding it again gives back the very same bytes."""

    text: str = ""
    encoding: str = "utf-8"
    mark: bytes = b""

    @classmethod
    def decode(cls, data: bytes) -> "TextFile":
        """Raises `ValueError` if `data` is not text."""
        for mark, encoding in _MARKS.items():
            if data.startswith(mark):
                return cls(data[len(mark) :].decode(encoding, _errors(encoding)), encoding, mark)
        if b"\0" in data[:8192]:
            raise ValueError("binary data")
        text = data.decode("utf-8", "surrogateescape")
        if SURROGATE.search(text) and not _MULTIBYTE.search(text):
            return cls(data.decode("latin-1"), "latin-1")
        return cls(text)

    def encode(self, text: str) -> bytes:
        """Encodes `text` as this file is encoded, with its byte order mark."""
        return self.mark + text.encode(self.encoding, _errors(self.encoding))

    def find(self, old: str) -> list[re.Match[str]]:
        """Where `old` occurs, whichever line endings it and the file use."""
        lines = old.replace("\r\n", "\n").split("\n")
        return list(re.finditer(r"\r?\n".join(map(re.escape, lines)), self.text))

    def replace(self, matches: list[re.Match[str]], new: str) -> str:
        """The file's text with `new` in place of each match."""
        pieces, end = [], 0
        for match in matches:
            pieces += [self.text[end : match.start()], self.with_endings(new, match.start())]
            end = match.end()
        return "".join([*pieces, self.text[end:]])

    def with_endings(self, new: str, position: int = 0) -> str:
        """`new` with CRLF endings, if the file's line at `position` has one."""
        end = self.text.find("\n", position)
        end = self.text.rfind("\n") if end < 0 else end
        return re.sub(r"\r?\n", "\r\n", new) if end > 0 and self.text[end - 1] == "\r" else new


def _errors(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "strict"


def shorten(text: str, limit: int) -> str:
    """Leaves out the middle of `text`, beyond `limit` characters.

    Both ends stay, since commands say what they are doing first, and fail last.
    """
    if len(text) > limit:
        head = limit // 3
        left_out = f"\n[... {len(text) - limit:,} characters left out ...]\n"
        text = text[:head] + left_out + text[len(text) - (limit - head) :]
    return without_surrogates(text)
