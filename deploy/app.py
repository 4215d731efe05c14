"""The tasks that the image's workers execute. Put your own here."""

import outlast


@outlast.task
async def count(to: int = 60) -> int:
    """Adds a line to a file each second. However many workers die, the result is `to`."""
    for number in range(to):
        added = await outlast.shell(f"echo {number} >> lines && sleep 1")
        if added.exit_code:
            raise RuntimeError(added.stderr)
    return int((await outlast.shell("touch lines && wc -l < lines")).stdout)
