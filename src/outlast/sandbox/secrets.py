"""The environment of a command, and the masking of its secrets in output."""

import re
from collections.abc import Mapping

from pydantic import SecretStr

from outlast.sandbox.arguments import MAX_ARGUMENT, encoded
from outlast.state.errors import UsageError

MASK = b"**********"
"""The same text that pydantic shows for a secret."""

Environment = Mapping[str, str | SecretStr]


class Secrets:
    """Every secret that an execution has seen. Each is masked in all later output."""

    def __init__(self) -> None:
        self.values: tuple[bytes, ...] = ()
        """Longest first, since one may begin with another."""

    def note(self, env: Environment) -> None:
        """Remembers the `SecretStr` values of an environment."""
        for value in env.values():
            if isinstance(value, SecretStr):
                # A token that was read from a file often ends in a newline, which is not printed.
                secret = value.get_secret_value().encode(errors="ignore").strip()
                if secret and secret not in self.values:
                    self.values = tuple(sorted((*self.values, secret), key=len, reverse=True))

    def reveal(self, env: Environment) -> dict[str, str]:
        """Checks an environment, notes its secrets, and returns it as plain text."""
        self.note(env)
        revealed = {}
        for name, given in env.items():
            value = given.get_secret_value() if isinstance(given, SecretStr) else given
            if not isinstance(name, str) or not name or "=" in name:
                raise UsageError(f"{name!r} cannot name an environment variable. Correct `env`.")
            if not isinstance(value, str):
                raise UsageError(
                    f"The variable {name!r} must be text or a SecretStr. Correct `env`."
                )
            encoded(name + value, f"The variable {name!r}", MAX_ARGUMENT)
            revealed[name] = value
        return revealed


class Masker:
    """Masks one stream, which may be cut into reads in the middle of a secret."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self._held = secrets, b""

    def feed(self, data: bytes) -> bytes:
        """Returns what is safe to show so far. Empty data is the end of the stream."""
        text, self._held = self._held + data, b""
        if not (values := self._secrets.values):
            return text
        cut = min(_start_of_partial(text, value) for value in values) if data else len(text)
        parts, done = [], 0
        for found in re.finditer(b"|".join(map(re.escape, values)), text):
            if found.start() >= cut:
                break
            parts += [text[done : found.start()], MASK]
            done = found.end()
        cut = max(cut, done)
        self._held = text[cut:]
        return b"".join([*parts, text[done:cut]])


def _start_of_partial(text: bytes, secret: bytes) -> int:
    """Where the longest suffix of `text` that is an incomplete `secret` starts, or its length."""
    at = max(0, len(text) - len(secret) + 1)
    while (at := text.find(secret[:1], at)) >= 0:
        if secret.startswith(text[at:]):
            return at
        at += 1
    return len(text)
