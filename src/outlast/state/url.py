"""A database's URL, which never shows its password."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from outlast.state.errors import UsageError

_PARTS = re.compile(
    r"(?P<scheme>postgres(?:ql)?://)(?:(?P<user>[^:@/?]*)(?::[^@/]*)?@)?"
    r"(?P<place>[^@?=]*)(?:\?(?P<query>[^@]*))?"
)
_SECRET = re.compile("password|secret|_key")


@dataclass(frozen=True, repr=False)
class DatabaseURL:
    secret: str
    """The whole URL, for the driver alone."""

    def __post_init__(self) -> None:
        # With a stray @ or /, a driver would take part of the password for a host, and name it.
        if not _PARTS.fullmatch(self.secret):
            raise self.malformed()

    def __repr__(self) -> str:
        parts = _PARTS.fullmatch(self.secret)
        assert parts
        user = f"{parts['user']}@" if parts["user"] else ""
        pairs = (pair.partition("=") for pair in (parts["query"] or "").split("&"))
        query = "&".join(f"{k}={v}" for k, _, v in pairs if v and not _SECRET.search(unquote(k)))
        return f"{parts['scheme']}{user}{parts['place']}{query and '?'}{query}"

    @staticmethod
    def malformed() -> UsageError:
        return UsageError(
            "--store (OUTLAST_STORE) is a directory, or a URL such as "
            "postgresql://user:password@host:5432/database?sslmode=require. Percent-encode any "
            "@ / % & or space in a password, or put the password in PGPASSWORD."
        )
