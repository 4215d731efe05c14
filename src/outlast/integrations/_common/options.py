"""The options that every integration takes."""

from dataclasses import dataclass

import outlast
from outlast.integrations._common.tools import Mark
from outlast.runtime.integration import Limited, model_limits


@dataclass
class Options:
    """How an agent's calls are recorded. Raises `UsageError` if a model call cannot use `limit`."""

    unmarked: Mark
    """The mark for a tool that is neither a step nor an effect."""
    retry: outlast.Retry
    """The retry rule for model calls."""
    limit: Limited
    """The limits that each attempt at a model call waits for."""

    def __post_init__(self) -> None:
        self.limit = model_limits(self.limit)
