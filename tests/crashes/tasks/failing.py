import outlast
from outlast.runtime.scheduling import scheduler
from tests.support.outside import here, reach


@outlast.task
async def call_a_dead_service(attempts, delay):
    @outlast.step(name="call", retry=outlast.Retry(attempts=attempts, delay=delay, max_delay=delay))
    async def call():
        reach("attempt")
        reach(f"attempt {here.trace.count('attempt')}")
        raise ConnectionError("The service is down.")

    await call()


def _allocate():
    reach("allocate")
    return len(bytearray(2**60 if here.worker == 1 else 1))


@outlast.step(retry=outlast.Retry(delay=0))
async def allocate_async():
    return _allocate()


@outlast.step(retry=outlast.Retry(delay=0))
def allocate():
    return _allocate()


@outlast.task
async def async_glutton():
    try:
        return await allocate_async()
    except Exception:
        reach("caught")


@outlast.task
def def_glutton():
    try:
        return allocate()
    except Exception:
        reach("caught")


def never_suspend():
    """So that a kill finds the run still on its worker, however late it comes."""
    scheduler.LINGER_S = 3600
