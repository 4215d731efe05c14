"""One turn of an agent: a model's reply, then one tool, in a workspace that has files."""

import outlast
from tests.crashes.tasks.tools import AWAITED, BLOCKING
from tests.support import probes
from tests.support.outside import here, reach

# The sandbox cannot reach the trace, so a held command says so with a file.
EDIT_IN_SHELL = """
reach() { if [ "$1" = "$HOLD_AT" ]; then touch held; sleep 100; fi; }
reach "edit A17"
echo A17 >> notes.txt
reach "half edited A17"
echo A17 >> copy.txt
reach "edited A17"
echo $RANDOM$RANDOM$RANDOM
"""


@outlast.task
async def async_errand(tool):
    await AWAITED.edit("start")
    reach("planned", await AWAITED.think("plan"))
    try:
        if tool == "shell":
            outcome = (await outlast.shell(EDIT_IN_SHELL, env=_prepare_shell())).stdout
        else:
            outcome = await getattr(AWAITED, tool)("A17")
    except outlast.InDoubt:
        outcome = "in doubt"
    reach("confirmed", outcome)
    return outcome, await AWAITED.read()


@outlast.task
def def_errand(tool):
    BLOCKING.edit("start")
    reach("planned", BLOCKING.think("plan"))
    try:
        if tool == "shell":
            outcome = outlast.sync.shell(EDIT_IN_SHELL, env=_prepare_shell()).stdout
        else:
            outcome = getattr(BLOCKING, tool)("A17")
    except outlast.InDoubt:
        outcome = "in doubt"
    reach("confirmed", outcome)
    return outcome, BLOCKING.read()


def _prepare_shell():
    if here.kill_at == "capturing":
        probes.reach_when_read("notes.txt", "capturing")
    return {"HOLD_AT": here.hold_at or ""}
