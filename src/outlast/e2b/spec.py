"""What a sandbox was created with, which is the input of its run."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

from outlast.e2b.errors import not_offered
from outlast.runtime.service import StoredRun
from outlast.sandbox.allow_list import AllowList
from outlast.state.sandbox import SNAPSHOT_TASK

SANDBOX, SNAPSHOT = "outlast.sandbox", SNAPSHOT_TASK
"""The names of the tasks."""
DEFAULT_TIMEOUT_S = 300
EVERYWHERE = "0.0.0.0/0", "::/0"


class Spec(BaseModel):
    template: str
    metadata: dict[str, str] = {}
    env: dict[str, str] = {}
    network: list[str] = ["*"]
    timeout: float = DEFAULT_TIMEOUT_S
    pause_at_timeout: bool = False
    keep_memory_at_timeout: bool = True
    resume_on_request: bool = False

    @classmethod
    def of(cls, stored: StoredRun) -> Self:
        return cls(**stored.input["spec"])


def allowed_hosts(internet: bool, allow: Sequence[str], deny: Sequence[str]) -> list[str]:
    """Maps the SDK's rules for outgoing connections onto an allow-list."""
    if deny and not set(deny) & set(EVERYWHERE):
        raise not_offered(
            "a list of hosts to deny", "Deny all traffic, and list the hosts to allow."
        )
    hosts = ["*" if host in EVERYWHERE else host for host in allow]
    AllowList(hosts)  # Raises if an entry is not valid.
    return hosts or (["*"] if internet and not deny else [])
