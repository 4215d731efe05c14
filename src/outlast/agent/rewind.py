"""The agent's rewind tool. Its docstring is written for the model."""

from pydantic_ai import ModelRetry, RunContext, Tool

from outlast.agent.boundaries import Boundaries
from outlast.agent.text import Note
from outlast.integrations._common.tools import error_for_model
from outlast.integrations.pydantic_ai.refusals import record_refusal
from outlast.runtime import integration
from outlast.state.errors import UsageError

_MAX_REWINDS = 3  # to one checkpoint
_LISTED = 20


async def rewind(ctx: RunContext[Boundaries], checkpoint: int, note: Note) -> str:
    """Abandon a bad path: take the files and this conversation back to an earlier checkpoint.

    You go on from there with nothing but your note. What was done outside the workspace stays
    done. Calls after this one in the same reply do not run.

    Args:
        checkpoint: A number that you were shown as [checkpoint N], from before the bad path.
        note: What you tried, why it failed, what you learned, and what to do instead.
    """
    if (reason := _reason_to_refuse(checkpoint, ctx.deps.shown)) is None:
        try:
            await integration.rewind(checkpoint, note)
        except UsageError as error:
            reason = str(error)
    await record_refusal(ctx, reason)
    raise ModelRetry(reason)  # so that a model that insists fails the run


def _reason_to_refuse(checkpoint: int, shown: list[int]) -> str | None:
    """Why the model may not rewind to this checkpoint, or None if it may."""
    if error := integration.withdrawal_of("rewind"):
        return error_for_model(error)
    if checkpoint not in shown:
        latest = ", ".join(map(str, shown[-_LISTED:]))
        return f"You were not shown checkpoint {checkpoint}. The latest that you were: {latest}."
    rewinds = integration.read_history(lambda history: [*history.rewinds])
    if sum(entry.to == checkpoint for entry in rewinds) >= _MAX_REWINDS:
        return (
            f"You have gone back to checkpoint {checkpoint} as often as you may. Go on from "
            "here in another way, or stop and say what is in the way."
        )
    return None


# The rewind is its own record. It runs alone, so that the calls before it have ended.
REWIND = Tool(rewind, durable=False, sequential=True)
