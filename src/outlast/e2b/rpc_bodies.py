"""The requests of the Connect services in `rpc.py`."""

import base64
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from outlast.e2b.bodies import Body

Data = Annotated[bytes, BeforeValidator(base64.b64decode)]


class Selector(Body):
    pid: int | None = None
    tag: str | None = None


class Config(Body):
    cmd: str
    args: list[str] = Field(default_factory=list)
    envs: dict[str, str] = Field(default_factory=dict)
    cwd: str | None = None


class Size(Body):
    rows: int = Field(default=24, ge=0, lt=65536)
    cols: int = Field(default=80, ge=0, lt=65536)


class Terminal(Body):
    size: Size = Size()


class Input(Body):
    stdin: Data = b""
    pty: Data = b""

    @property
    def data(self) -> bytes:
        return self.stdin or self.pty


class Start(Body):
    process: Config
    pty: Terminal | None = None
    tag: str | None = None
    stdin: bool = True


class AboutProcess(Body):
    """The request of every other method of `Process`, each of which has some of these fields."""

    process: Selector = Selector()
    input: Input = Input()
    pty: Terminal | None = None
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL"] | None = None


class StreamedInput(Body):
    start: AboutProcess | None = None
    data: AboutProcess | None = None


class AboutFiles(Body):
    """The request of every method of `Filesystem`, each of which has some of these fields."""

    path: str = ""
    source: str = ""
    destination: str = ""
    depth: int = 0
    recursive: bool = False
    watcher_id: str = ""
