"""How much isolation this worker can give a run's commands."""

import shutil

from outlast.runtime.settings import Settings
from outlast.sandbox import sandbox_problem
from outlast.state.errors import SandboxError
from outlast.state.sandbox import GVISOR, NAMESPACES, NO_ISOLATION


class Isolation:
    """gVisor is slow to try, so it is believed to work until a run needs it."""

    def __init__(self, settings: Settings) -> None:
        self._is_isolated = settings.sandbox != "none"
        self._has_tried_gvisor = False
        self.level = GVISOR if shutil.which("runsc") else NAMESPACES
        if not self._is_isolated:
            self.level = NO_ISOLATION

    def is_known(self, needed: int) -> bool:
        """Whether this worker is known to give that much, with no need for `require`."""
        return needed <= self.level and (needed < GVISOR or self._has_tried_gvisor)

    def require(self, needed: int) -> None:
        """Raises `SandboxError` unless this worker can give that much. It may block."""
        if needed and not self._is_isolated:
            what = "gVisor" if needed == GVISOR else "a sandbox for its image"
            raise SandboxError(f"This run needs {what}. Repeat the command without --sandbox none.")
        if needed == GVISOR and not self.is_known(GVISOR):
            problem = sandbox_problem("gvisor")
            self.level, self._has_tried_gvisor = NAMESPACES if problem else GVISOR, True
            if problem:
                raise SandboxError(problem)
