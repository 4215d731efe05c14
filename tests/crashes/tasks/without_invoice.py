"""`values.bill`, in two later releases that no longer have its `Invoice` type."""

import outlast
from tests.support.outside import reach


@outlast.step(name="fetch_invoice")
async def unannotated():
    reach("fetch")


@outlast.step(name="fetch_invoice")
async def dangling() -> "Invoice":  # noqa: F821
    reach("fetch")


@outlast.task(name="bill")
async def annotation_removed():
    return repr(await unannotated())


@outlast.task(name="bill")
async def annotation_left_behind():
    return repr(await dangling())
