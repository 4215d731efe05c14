"""Holds a command's output in bounded memory."""

MAX_OUTPUT = 8 << 20
"""The bytes kept of each stream. Of a longer stream, the start and the end are kept."""
HALF = MAX_OUTPUT // 2


class Output:
    """Collects one output stream of a command."""

    def __init__(self) -> None:
        self._start = bytearray()
        self._end = bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        room = HALF - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[:-HALF]
        self._size += len(data)

    def text(self) -> str:
        note = ""
        if self._size > MAX_OUTPUT:
            note = (
                f"\n[outlast left out {self._size - MAX_OUTPUT:,} bytes here: output is limited "
                f"to {MAX_OUTPUT >> 20} MiB. Redirect it to a file to keep it all.]\n"
            )
        return (self._start + note.encode() + self._end).decode(errors="replace")


def was_cut(*texts: str) -> bool:
    """Whether any of these results of `Output.text` has had its middle left out."""
    return any(len(text.encode()) > MAX_OUTPUT for text in texts)
