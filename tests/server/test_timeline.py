import asyncio
from contextlib import closing, suppress

import pydantic
import pytest

import outlast
from outlast.runtime.client.view import RunView
from outlast.runtime.service.timeline import BRIEF, timeline_of
from outlast.runtime.settings import Settings
from outlast.state.conversation import Message, ModelTurn, ToolCall
from outlast.store.store import Store


class Story:
    def __init__(self, store):
        self.store, self._crashed = store, False

    def run(self, job):
        with suppress(MemoryError, outlast.RunParked):
            outlast.run(job, id="r", store=self.store)

    def crash_once(self):
        if not self._crashed:
            self._crashed = True
            raise MemoryError

    def do(self, verb, *args, **options):
        async def do():
            async with outlast.connect(self.store) as client:
                return await getattr(await client.get("r"), verb)(*args, **options)

        return asyncio.run(do())

    def page(self, before=2**62, limit=1000):
        settings = Settings.load(self.store)
        with closing(Store(settings.store, workdir=settings.workdir)) as store:
            return timeline_of(RunView(store, settings, "r"), before, limit)

    def calls(self, *fields):
        rows = [row for row in self.page().rows if row.call]
        return [tuple(getattr(row, field) for field in fields) for row in rows]


@pytest.fixture
def story(store_location):
    return Story(store_location)


@outlast.step
async def note(text: str) -> str:
    return text


def test_a_call_cut_short_has_a_row_on_each_side_of_the_crash(story):
    @outlast.effect(name="pay", idempotent=True)
    async def pay() -> str:
        story.crash_once()
        return "paid"

    @outlast.task
    async def task() -> str:
        await note("before")
        return await pay()

    story.run(task())
    story.run(task())
    rows = story.page().rows
    assert [(row.kind, row.status) for row in rows] == [
        ("created", None),
        ("began", None),
        ("step", "done"),
        ("effect", "interrupted"),
        ("stopped", None),
        ("recovered", None),
        ("effect", "done"),
        ("done", None),
    ]
    assert rows[4].details["cause"] == "crash"
    assert (rows[3].call, rows[3].details["key"]) == (rows[6].call, rows[6].details["key"])


def test_a_rewind_leaves_rows_behind_and_another_brings_them_back(story):
    @outlast.task
    async def task() -> None:
        await note("a")
        await note("b")

    story.run(task())
    story.do("rewind", 1, "Again")
    story.run(task())
    assert story.calls("outcome", "left_behind") == [("a", False), ("b", True), ("b", False)]
    story.do("rewind", 2)
    assert story.calls("outcome", "left_behind") == [("a", False), ("b", False), ("b", True)]
    rewinds = [row.details for row in story.page().rows if row.kind == "rewound"]
    assert rewinds == [{"to": 1, "note": "Again"}, {"to": 2}]


def test_nested_calls_are_indented_and_retries_share_a_row(story):
    @outlast.step(name="outer", retry=outlast.Retry(attempts=2, delay=0))
    async def outer() -> None:
        outlast.spend(usd=0.1)
        await note("inner")
        raise ValueError("x" * 1000)

    @outlast.task
    async def task() -> None:
        with suppress(ValueError):
            await outer()

    story.run(task())
    assert story.calls("name", "depth", "status", "attempts", "spent", "outcome") == [
        ("outer", 0, "failed", 2, {"usd": 0.2}, f"ValueError: {'x' * 1000}"[: BRIEF - 1] + "…"),
        ("note", 1, "done", 1, {}, "inner"),
    ]


def test_only_outlasts_own_model_turn_is_read_as_a_reply(story):
    @outlast.step(name="ask")
    async def ask() -> ModelTurn:
        call = ToolCall(id="1", name="shell", arguments="{}")
        return ModelTurn(added=[], reply=Message(role="assistant", tool_calls=[call]))

    namesake = pydantic.create_model("ModelTurn", reply=str)

    @outlast.step(name="other")
    async def other() -> namesake:
        return namesake(reply="hi")

    @outlast.task
    async def task() -> None:
        await ask()
        await other()

    story.run(task())
    assert story.calls("kind", "outcome") == [
        ("model", "Asks for shell"),
        ("step", '{"reply": "hi"}'),
    ]


@pytest.mark.stores
@pytest.mark.parametrize("limit", [2, 1000])
@pytest.mark.parametrize("rewound", [False, True])
def test_pages_reach_back_through_continue_with_and_hold_each_row_once(story, limit, rewound):
    @outlast.task
    async def task(turn: int) -> None:
        await note(f"turn {turn}")
        if turn < 2:
            await outlast.continue_with(task(turn + 1))

    story.run(task(0))
    if rewound:
        story.do("rewind", 1)
        story.run(task(0))
    rows, before = [], 2**62
    while before:
        page = story.page(before, limit)
        rows, before = page.rows + rows, page.earlier
    assert [row.seq for row in rows] == sorted({row.seq for row in rows})
    assert rows[0].kind == "created"
    left = [("turn 1", True), ("turn 2", True)] * rewound
    assert [(row.outcome, row.left_behind) for row in rows if row.call] == [
        ("turn 0", False),
        *left,
        ("turn 1", False),
        ("turn 2", False),
    ]
