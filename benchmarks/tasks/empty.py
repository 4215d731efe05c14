import outlast


@outlast.task
async def empty(number: int) -> int:
    return number
