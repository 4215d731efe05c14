import outlast
from tests.support.outside import here


@outlast.task
async def command(script, network=False, idempotent=False):
    """`linger` keeps the command going on the first worker only."""
    linger = 'linger() { if [ "$WORKER" = 1 ]; then sleep 100; fi; }\n'
    env = {"WORKER": str(here.worker)}
    result = await outlast.shell(linger + script, network=network, idempotent=idempotent, env=env)
    return {"interrupted": result.interrupted, "exit_code": result.exit_code}
