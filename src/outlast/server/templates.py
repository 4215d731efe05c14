"""The images that requests may ask for, by the names that the operator gave them."""

import re
from collections.abc import Iterable

from outlast.state.errors import NotFound, UsageError

TEMPLATE = re.compile(r"([\w.-]+)=(.+)", re.ASCII)


class Templates:
    """The names and images that `--template` gave.

    A request never names an image itself, since that could be any directory of the server's.
    """

    def __init__(self, flags: Iterable[str] = ()) -> None:
        self.images: dict[str, str] = {}
        for flag in flags:
            if not (found := TEMPLATE.fullmatch(flag)) or found[1] in self.images:
                raise UsageError(
                    "--template takes a new name and an image, such as base=python:3.12, "
                    f"not {flag!r}."
                )
            self.images[found[1]] = found[2]

    def image(self, name: str) -> str:
        if name not in self.images:
            known = ", ".join(self.images) or "none"
            raise NotFound(
                f"The server has no template {name!r}. It has: {known}. "
                "Its operator can add one with: --template NAME=IMAGE"
            )
        return self.images[name]
