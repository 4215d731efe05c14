import asyncio
from contextlib import closing, contextmanager, suppress

import pydantic
import pytest

import outlast
from outlast.runtime.client.view import RunView
from outlast.runtime.service import timeline_rows
from outlast.runtime.service.timeline import rows_of, timeline_of
from outlast.runtime.service.timeline_rows import BRIEF, Window
from outlast.runtime.settings import Settings
from outlast.state.conversation import Message, ModelTurn, ToolCall
from outlast.store import journal_parts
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

    @contextmanager
    def view(self):
        settings = Settings.load(self.store)
        with closing(Store(settings.store, workdir=settings.workdir)) as store:
            yield RunView(store, settings, "r")

    def page(self, before=2**62, limit=1000, **where):
        with self.view() as view:
            return timeline_of(view, Window(before, limit, **where))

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


def test_each_failure_of_a_call_that_is_resumed_has_its_own_row(story):
    faults = ["second", "first"]

    @outlast.step(name="price")
    async def price() -> int:
        if faults:
            raise KeyError(faults.pop())
        return 7

    @outlast.task
    async def task() -> int:
        return await price()

    for _ in range(3):
        with suppress(KeyError, outlast.OutlastError):
            story.run(task())
    rows = [row for row in story.page().rows if row.call or row.kind == "failed"]
    assert [(row.status or "run", row.checkpoint, row.outcome) for row in rows] == [
        ("failed", 1, "KeyError: 'first'"),
        ("run", None, ""),
        ("failed", 2, "KeyError: 'second'"),
        ("run", None, ""),
        ("done", 3, "7"),
    ]
    assert [row.time for row in rows] == sorted(row.time for row in rows)


@outlast.step(name="batch")
async def batch(calls: int) -> str:
    for number in range(calls):
        await note(str(number))
    return "all"


@pytest.mark.stores
def test_every_page_has_the_same_rows_as_the_whole(story, monkeypatch):
    @outlast.step(name="outer")
    async def outer() -> None:
        await batch(4)
        story.crash_once()
        await batch(3)

    @outlast.task
    async def task() -> None:
        await outer()

    story.run(task())
    story.run(task())
    story.do("rewind", 2)
    story.run(task())
    whole = story.page().rows
    monkeypatch.setattr(timeline_rows, "_BATCH", 2)
    with story.view() as view:
        for place, row in enumerate(whole):
            ahead = timeline_of(view, Window(row.seq, 3))
            assert ahead.rows == whole[:place][-3:]
            following = timeline_of(view, Window(0, 3, after=row.seq))
            assert following.rows == whole[place + 1 : place + 4]
            assert bool(following.later) == bool(whole[place + 4 :])
            if row.checkpoint is not None:
                assert timeline_of(view, Window(0, 1, around=row.checkpoint)).rows == [row]
        with pytest.raises(outlast.UsageError, match="has checkpoints 0 to"):
            rows_of(view, Window(0, 1, around=999))


def test_a_page_reads_only_its_own_part_of_the_journal(story, monkeypatch):
    @outlast.task
    async def task() -> None:
        await batch(200)

    story.run(task())
    read, from_row = [], journal_parts.from_row
    monkeypatch.setattr(timeline_rows, "_BATCH", 5)
    monkeypatch.setattr(Store, "history", None)
    monkeypatch.setattr(journal_parts, "from_row", lambda *a: read.append(a) or from_row(*a))
    with story.view() as view:
        [_, outer, inner] = rows_of(view, Window(0, 3, after=1)).rows
        last = rows_of(view, Window(2**62, 2)).rows[0]
    assert (outer.status, outer.outcome, inner.depth) == ("done", "all", 1)
    assert (last.outcome, last.depth) == ("199", 1)
    assert len(read) < 60


@pytest.mark.stores
def test_a_watched_run_is_read_once_and_stays_true(story, monkeypatch):
    @outlast.task
    async def task(turn: int) -> None:
        await note("a")
        story.crash_once()
        outlast.emit("phase", turn)
        await note("b")
        if turn == 0:
            raise ValueError("no")

    monkeypatch.setattr("outlast.runtime.service.latest_history.SHORTEST_KEPT", 0)
    story.run(task(0))
    with story.view() as view:
        whole_reads, history = [], view.store.history

        def counted(run, base=None):
            whole_reads.extend([run.seq] * (base is None))
            return history(run, base=base)

        def check():
            assert timeline_of(view, Window(2**62, 1000)) == story.page()

        monkeypatch.setattr(view.store, "history", counted)
        check()
        with suppress(ValueError, outlast.OutlastError):
            story.run(task(0))
        check()
        check()
        assert len(whole_reads) == 1
        story.do("rewind", 1)
        check()
