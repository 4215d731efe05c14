"""Carries out a person's verdict on a pending call."""

from outlast.runtime.calls.invocation import Invocation
from outlast.runtime.declaring.function import StoredResult
from outlast.state import failure
from outlast.state.entries import Reopened
from outlast.state.errors import BadValue, Interrupted, NotDone


async def settle_by_hand(invocation: Invocation) -> bool:
    """Returns whether there was a verdict. The call has its record then, or goes on afresh."""
    resolution = invocation.call.resolution if invocation.call else None
    if not resolution:
        return False
    name, verdict = invocation.definition.name, resolution.verdict
    if verdict == "fail":
        await invocation.fail(NotDone(f"{name} was resolved as failed."))
    elif verdict == "interrupt":
        await invocation.fail(Interrupted(f"{name} was interrupted when its run was cancelled."))
    elif verdict == "done" and resolution.value:
        try:
            value = invocation.definition.function.load_result(resolution)
        except BadValue as error:
            await invocation.commit(Reopened, error=failure.summary(error))
        else:
            await invocation.succeed(StoredResult(resolution.value, None, value))
    else:
        await invocation.commit(Reopened)
        invocation.announced = False
    return True
