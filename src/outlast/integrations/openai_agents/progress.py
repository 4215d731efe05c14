"""What the models and tools of one `Runner.run` share."""

from dataclasses import dataclass, field

from outlast.integrations._common.options import Options


@dataclass
class Progress:
    """How far one `Runner.run` has come.

    A replay builds it up again, so nothing here is set inside a recorded call.
    """

    options: Options
    handles_refusals: bool = False
    """The caller gave the runner an error handler for a model's refusal."""
    agent: str = ""
    """The name of the agent whose turn it is."""
    recorded_as: dict[str, str] = field(default_factory=dict)
    """The name of the step or effect behind each of that agent's function tools."""
    instructions: str | None = None
    """The instructions of the last request."""
    turn: str = ""
    """The address of the last request's step. Unlike a call ID, it is unique in the run."""
    positions: dict[str, int] = field(default_factory=dict)
    """Every call ID so far, with its place in its reply."""
