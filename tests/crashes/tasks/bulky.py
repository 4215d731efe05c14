import outlast
from tests.crashes.tasks.values import noise
from tests.support.outside import reach

SIZE = 1 << 20


@outlast.step(workspace=True)
async def build():
    (outlast.workspace() / "image").write_bytes(noise(SIZE))
    reach("built")


@outlast.task
async def build_image():
    await build()
    reach("confirmed")
