"""Turns the pieces of a running command's output into lines for the progress."""

WIDTH = 200


class OutputLines:
    """Holds the unfinished last line of each stream, since a piece may end anywhere."""

    def __init__(self) -> None:
        self._unfinished: dict[str, str] = {}

    def add(self, stream: str, text: str) -> list[str]:
        """Returns the lines that this piece completes."""
        *lines, self._unfinished[stream] = (self._unfinished.get(stream, "") + text).split("\n")
        return _as_shown(lines)

    def finish(self) -> list[str]:
        """Returns the lines that never got their end."""
        lines, self._unfinished = [*self._unfinished.values()], {}
        return _as_shown(lines)


def _as_shown(lines: list[str]) -> list[str]:
    # A progress bar draws itself again after each carriage return. Its last state is enough.
    drawn = (line.rstrip().rpartition("\r")[2].expandtabs() for line in lines)
    return [line if len(line) <= WIDTH else line[: WIDTH - 1] + "…" for line in drawn if line]
