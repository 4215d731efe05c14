"""Effects that a rewind or a fork leaves behind in other generations, and in descendants."""

import re
import shlex
import subprocess
import sys
from collections import Counter
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import apsw
import pytest

import outlast
from outlast import sync
from outlast.runtime.settings import Settings
from outlast.state.history import History
from outlast.store.store import Store

pytestmark = pytest.mark.usefixtures("impatient")


class Shop:
    """Follows a plan: a list of orders to refund, children to spawn and plans to continue with."""

    def __init__(self, here):
        self.here, self.paid, self.undone, self.renamed = here, [], [], {}
        self.refund = outlast.effect(self._refund, name="refund", undo=self._undo)
        self.quote = outlast.step(lambda order: self.renamed.get(order, order), name="quote")
        self.task = outlast.task(self._follow, name="follow")

    def _refund(self, order: str) -> str:
        self.paid.append(order)
        if order == "crash":
            self.here.crash_once()
        return f"receipt {len(self.paid)}"

    def _undo(self, receipt, order):
        self.undone.append(order)

    def _follow(self, plan: list, receipts: list):
        for item in plan:
            match item:
                case str(order):
                    receipts = [*receipts, self.refund(self.quote(order))]
                case ["spawn", id, inner]:
                    receipts = receipts + sync.spawn(self.task(inner, []), id=id).result()
                case ["continue", rest]:
                    sync.continue_with(self.task(rest, receipts))
        return receipts

    def first(self, *plan):
        self.job = self.task(list(plan), [])
        return self.run()

    def run(self, id="r"):
        return self.here.run(self.job, id)

    def listed(self, checkpoint, id="r"):
        effects = self.here.do("rewind", checkpoint, dry_run=True, id=id).effects
        return [(effect.child, effect.arguments["order"]) for effect in effects]

    def checkpoints(self, what, id="r"):
        """The checkpoints of this kind, or of calls with this name."""
        lines = self.here.events("checkpoint", id)
        return [line["checkpoint"] for line in lines if what in (line["kind"], line["name"])]

    def again(self, verb, checkpoint, id="r", **options):
        """Rewinds or forks a run, and runs it to its end. A fork's ID has one more `f`."""
        new = (f"{id}f",) if verb == "fork" else ()
        self.here.do(verb, checkpoint, *new, id=id, **options)
        return self.run(*new or (id,))


@pytest.fixture
def shop(here):
    return Shop(here)


def generations(*plans):
    first, *rest = plans
    return [*first, ("continue", generations(*rest))] if rest else list(first)


THREE = generations(["a"], ["b"], ["c"])
both = pytest.mark.parametrize("verb", ["rewind", "fork"])


# Generations.


@both
@pytest.mark.stores
def test_later_generations_are_listed_and_not_paid_again(shop, verb):
    receipts = shop.first(*THREE)

    assert shop.listed(0) == [(None, "a"), (None, "b"), (None, "c")]
    assert shop.again(verb, 0) == receipts
    assert shop.paid == ["a", "b", "c"]


def test_an_effect_answers_one_equal_call_of_its_own_generation(shop):
    shop.first(*generations(["page"], ["skip", "page"], ["skip"]))
    shop.paid.clear()
    shop.renamed = {"skip": "page"}
    shop.here.do("rewind", 0)

    # The second generation has one page to reuse, and then asks for one in place of its skip.
    for asked_instead in (0, 1):
        assert shop.here.run_to_park(shop.job).divergence.recorded.arguments == "order='skip'"
        assert shop.paid == ["page"] * asked_instead
        shop.here.do("resume", accept=True)
    shop.run()

    assert shop.paid == ["page", "page"]


def test_generations_that_the_run_had_not_reached_are_new(shop, here):
    turns = [2]

    @outlast.task
    def monitor(turn: int):
        shop.refund("page")
        if turn < turns[0]:
            sync.continue_with(monitor(turn + 1))

    here.run(monitor(1))
    here.do("rewind", 0)
    turns[0] = 4
    here.run(monitor(1))

    assert shop.paid == ["page"] * 4


def test_a_rewind_from_halfway_back_keeps_the_generations_ahead(shop, here):
    shop.first(*generations(["a"], ["b"], ["c"], ["d"]))
    here.do("rewind", 0)
    shop.renamed = {"b": "other"}
    here.run_to_park(shop.job)
    shop.renamed = {}
    second = shop.checkpoints("continued")[-1]

    assert [order for _, order in shop.listed(second)] == ["b", "c", "d"]
    shop.again("fork", second)
    shop.again("rewind", second)
    assert shop.paid == ["a", "b", "c", "d"]


def test_a_rewind_to_the_first_branch_takes_its_effects_back_on(shop):
    receipts = shop.first(*THREE)
    end = shop.here.state().checkpoint
    shop.again("rewind", 0)

    assert shop.listed(end) == []
    assert shop.again("rewind", end, undo=True) == receipts
    assert shop.again("rewind", 0) == receipts
    assert (shop.paid, shop.undone) == (["a", "b", "c"], [])


def test_undo_reaches_later_generations_whose_effects_are_then_new(shop):
    shop.first(*THREE)
    shop.again("rewind", 0)
    receipts = shop.again("rewind", 0, undo=True)

    assert (shop.undone, shop.paid) == (["c", "b", "a"], ["a", "b", "c"] * 2)
    assert shop.again("fork", 0) == receipts
    assert len(shop.paid) == 6


def test_undo_leaves_what_an_earlier_generation_had_left_behind(shop):
    shop.first(*generations(["a"], ["b"]))
    shop.here.do("rewind", 0)
    shop.renamed = {"a": "other"}
    shop.here.run_to_park(shop.job)
    shop.here.do("resume", accept=True)
    shop.run()
    shop.again("rewind", shop.checkpoints("continued")[-1], undo=True)

    assert shop.undone == ["b"]


@pytest.mark.parametrize("reused", [False, True])
def test_a_checkpoint_after_an_undone_effect_of_an_earlier_generation_is_refused(shop, reused):
    shop.first(*generations(["a"], []))
    if reused:
        shop.again("rewind", 0)
    end = shop.here.state().checkpoint
    shop.again("rewind", 0, undo=True)

    with pytest.raises(outlast.OutlastError, match="undone since"):
        shop.here.do("rewind", end)


def test_an_effect_in_doubt_is_still_in_doubt_when_its_generation_comes_again(shop, here):
    with pytest.raises(MemoryError):
        shop.first(*generations([], [], ["crash"]))
    here.do("rewind", 0)
    with pytest.raises(outlast.OutlastError, match="unsettled"):
        here.do("fork", 0, "copy")
    [pending] = here.run_to_park(shop.job).pending
    here.do("resolve", pending.call, done="by hand")

    assert shop.run() == shop.again("rewind", 0) == ["by hand"]
    assert shop.paid == ["crash"]


def test_an_effect_that_went_through_only_on_another_branch_is_listed(shop, here):
    answers = [outlast.NotDone(), None]

    @outlast.effect
    def refund(order: str):
        if error := answers.pop(0):
            raise error

    @outlast.task
    def task(turn: int):
        if turn == 0:
            with suppress(outlast.NotDone):
                refund("a")
            sync.continue_with(task(1))

    here.run(task(0))
    end = here.state().checkpoint
    here.do("rewind", 0)
    here.run(task(0))

    assert shop.listed(end) == [(None, "a")]


def test_effects_inside_an_inherited_effect_go_with_it(shop, here):
    order = outlast.effect(lambda: shop.refund("inner"), name="order")

    @outlast.task
    def task(turn: int):
        if turn == 0:
            sync.continue_with(task(1))
        order()
        if shop.renamed:
            shop.refund("inner")

    here.run(task(0))
    here.do("rewind", 0)
    shop.renamed = {"the code": "has changed"}
    here.run(task(0))

    assert shop.paid == ["inner", "inner"]


def test_continuing_copies_each_effect_once_and_reads_only_its_own_generation(shop, here):
    shop.first(*generations(*[["page"]] * 12))
    shop.again("rewind", 0)

    assert len(here.events("run.inherited")) == 11
    store = Store(Settings.load(here.store).store)
    run = store.run("r")
    starts = (store.checkpoint_seq(run, n) for n in shop.checkpoints("continued")[11:])
    histories = [store.history(run, seq) for seq in starts]
    store.close()
    assert [(len(h), len(h[0].carried.inherited)) for h in histories] == [(1, 1)] * 11


# Descendants.

TREE = [
    ("spawn", None, ["a", ("spawn", "deep", generations(["b"], [("spawn", None, ["c"])]))]),
    ("continue", [("spawn", "named", generations(["d"], ["d"]))]),
]


@both
@pytest.mark.stores
def test_descendants_at_any_depth_and_in_any_generation_are_listed_and_not_paid_again(shop, verb):
    receipts = shop.first(*TREE)

    listed = shop.listed(0)
    assert Counter(order for _, order in listed) == Counter("abcdd")
    assert listed.count(("r/named", "d")) == 2
    assert shop.again(verb, 0) == receipts
    assert shop.paid == [*"abcdd"]


def test_a_child_gets_only_the_effects_of_the_child_that_it_stands_for(shop, here):
    ids = ["one"]

    @outlast.task
    def parent():
        return [sync.spawn(shop.task(["a"], []), id=id).result() for id in ids]

    here.run(parent())
    here.do("fork", 0, "copy")
    ids.insert(0, "two")

    assert here.run(parent(), "copy") == [["receipt 2"], ["receipt 1"]]


def test_a_child_with_a_slash_in_its_id_is_not_taken_for_a_grandchild(shop, here):
    plans = [("spawn", "a/b", ["x"])]
    parent = outlast.task(lambda: shop._follow(plans, []), name="parent")
    here.run(parent())
    here.do("fork", 0, "copy")
    plans[:] = [("spawn", "a", [("spawn", "b", ["x"])])]

    assert here.run(parent(), "copy") == ["receipt 2"]


def test_a_child_that_asks_for_other_arguments_parks_until_that_is_accepted(shop, here):
    shop.first(("spawn", "child", ["a"]))
    here.do("fork", 0, "copy")
    shop.renamed = {"a": "other"}

    assert "resume copy/child --accept" in here.run_to_park(shop.job, "copy").next
    assert shop.paid == ["a"]
    here.do("resume", accept=True, id="copy/child")
    assert shop.run("copy") == ["receipt 2"]


@both
@pytest.mark.parametrize("has_effects", [True, False])
def test_a_child_with_reworded_input_parks_its_parent_if_it_could_pay_again(
    shop, here, verb, has_effects
):
    @outlast.task
    def helper(prompt: str) -> None:
        if has_effects:
            shop.refund("a")

    @outlast.task
    def lead() -> None:
        for prompt in ("same", "one", "two"):
            sync.spawn(helper(shop.quote(prompt))).result()

    here.run(lead(), "r")
    paid, id = [*shop.paid], "copy" if verb == "fork" else "r"
    shop.renamed = {"one": "first", "two": "second"}
    here.do(verb, 0, *(["copy"] if verb == "fork" else []))

    if has_effects:
        assert "--accept" in here.run_to_park(lead(), id).next
        assert shop.paid == paid
        here.do("resume", accept=True, id=id)
    here.run(lead(), id)
    assert len(shop.paid) == (5 if has_effects else 0)


@both
def test_a_reworded_child_of_a_later_generation_parks_when_the_run_goes_back_there(
    shop, here, verb
):
    @outlast.task
    def helper(prompt: str) -> None:
        shop.refund("a")

    @outlast.task
    def lead(first: bool = True) -> None:
        if first:
            sync.continue_with(lead(first=False))
        shop.quote("begun")
        sync.spawn(helper(shop.quote("one"))).result()

    here.run(lead(), "r")
    shop.renamed, id = {"one": "first"}, "copy" if verb == "fork" else "r"
    here.do(verb, shop.checkpoints("quote")[0], *(["copy"] if verb == "fork" else []))

    here.run_to_park(lead(), id)
    assert shop.paid == ["a"]
    here.do("resume", accept=True, id=id)
    here.run(lead(), id)
    assert shop.paid == ["a", "a"]


@both
@pytest.mark.parametrize("reworded", [False, True])
@pytest.mark.parametrize("rewinds_again", [False, True])
def test_a_reworded_child_parks_its_parent_generations_after_the_rewind(
    shop, here, verb, reworded, rewinds_again
):
    @outlast.task
    def helper(prompt: str) -> None:
        shop.refund(f"turn {prompt[0]}")

    @outlast.task
    def lead(turn: int = 0) -> None:
        prompt = shop.quote(f"{turn} please")
        if turn == 2 and stops:
            here.crash_once()
        if turn >= 2:
            sync.spawn(helper(prompt)).result()
        if turn < last:
            sync.continue_with(lead(turn + 1))

    stops, last, id = False, 3, "copy" if verb == "fork" else "r"
    here.run(lead(), "r")
    shop.renamed = {"2 please": "2 kindly", "3 please": "3 kindly"} if reworded else {}
    here.do(verb, 0, *(["copy"] if verb == "fork" else []))
    stops, last = rewinds_again, 4
    if rewinds_again:
        here.run_to_crash(lead(), id)
        here.do("rewind", here.state(id).checkpoint, id=id)

    paid = ["turn 2", "turn 3"]
    for again in [*paid] if reworded else ():
        assert "--accept" in here.run_to_park(lead(), id).next
        here.do("resume", id=id)
        here.run_to_park(lead(), id)
        assert shop.paid == paid
        here.do("resume", accept=True, id=id)
        paid.append(again)
    here.run(lead(), id)
    assert shop.paid == [*paid, "turn 4"]


def test_children_from_before_the_checkpoint_are_not_left_behind(shop):
    shop.first(("spawn", "one", ["a"]), ("spawn", "two", ["b"]))
    between = shop.checkpoints("spawn")[0]

    assert shop.listed(between) == [("r/two", "b")]
    shop.again("fork", between)
    assert shop.paid == ["a", "b"]


def test_undo_skips_children(shop, here):
    shop.first("a", ("spawn", "child", ["b"]))
    changes = here.do("rewind", 0, undo=True)
    shop.run()

    assert (len(changes.effects), len(changes.undo)) == (2, 1)
    assert (shop.undone, shop.paid) == (["a"], ["a", "b", "a"])


@both
@pytest.mark.parametrize("start", ["before", "after"])
@pytest.mark.parametrize("has_run", [False, True])
def test_a_fork_hands_them_on_when_its_source_is_gone(shop, here, verb, start, has_run):
    receipts = shop.first(*TREE)
    here.do("fork", 0 if start == "before" else here.state().checkpoint, "copy")
    with sync.connect(here.store) as client:
        client.get("r").rm()
        client.gc(keep=100)
    if has_run:
        shop.run("copy")

    assert Counter(order for _, order in shop.listed(0, "copy")) == Counter("abcdd")
    assert shop.again(verb, 0, "copy") == receipts
    assert shop.paid == [*"abcdd"]


def test_an_archive_of_a_fork_holds_them(shop, here, tmp_path):
    receipts = shop.first(*TREE)
    with sync.connect(here.store) as client:
        client.get("r").fork(0, "copy").export(tmp_path / "archive")
    here.store = tmp_path / "elsewhere"
    with sync.connect(here.store) as client:
        client.import_(tmp_path / "archive")

    assert shop.run("copy") == receipts
    assert shop.paid == [*"abcdd"]


def test_what_a_forks_child_has_undone_is_new_in_the_next_fork(shop, here):
    shop.first(("spawn", "child", ["a"]))
    shop.again("fork", 0)
    here.do("rewind", 0, undo=True, id="rf/child")
    shop.renamed = {"a": "b"}
    here.run(shop.task(["a"], []), "rf/child")
    assert shop.undone == ["a"]

    assert shop.listed(0, "rf") == [("rf/child", "b")]
    assert shop.again("fork", 0, "rf") == ["receipt 2"]


# Rewinds and forks that the first release made.


@contextmanager
def copying_nothing(monkeypatch):
    """Writes `continued` entries and forks as 0.1.0 did."""
    carry_over, fork = History.carry_over, Store.fork

    def carry_over_then(history, continued):
        carry_over(history, continued)
        continued.carried = continued.carried._replace(inherits=None)
        return []

    def fork_then(store, run, id, task, _, rewound):
        return fork(store, run, id, task, [], replace(rewound, has_copies=False))

    with monkeypatch.context() as patch:
        patch.setattr(History, "carry_over", carry_over_then)
        patch.setattr(Store, "fork", fork_then)
        yield


@pytest.mark.parametrize("then", ["resume", "fork"])
@both
def test_a_rewind_or_fork_by_the_first_release_pays_nothing_more(shop, monkeypatch, verb, then):
    id, stops = "r" if verb == "rewind" else "copy", []

    def quote(order):
        if order in stops:
            raise ValueError("The upgrade comes here.")
        return order

    shop.quote = outlast.step(quote)
    with copying_nothing(monkeypatch):
        receipts = shop.first(*generations(["a"], ["b"], ["c"], TREE))
        paid = [*shop.paid]
        shop.here.do(verb, 0, *[id] * (verb == "fork"))
        stops.append("b")
        with pytest.raises(ValueError, match="upgrade"):
            shop.run(id)
    stops.clear()

    assert Counter(order for _, order in shop.listed(0, id)) == Counter(paid)
    assert (shop.run(id) if then == "resume" else shop.again("fork", 0, id)) == receipts
    assert shop.paid == paid


def fork_as_first_release(shop, monkeypatch, *ids):
    """Runs `r`, whose great-grandchild pays, and forks it from its start."""
    with copying_nothing(monkeypatch):
        shop.first(["spawn", "a", [["spawn", "b", [["spawn", "c", ["order"]]]]]])
        for id in ids:
            shop.here.do("fork", 0, id)


@pytest.mark.stores
@pytest.mark.parametrize("id", ["r", "r/a", "r/a/b", "r/a/b/c"])
def test_every_descendant_of_an_old_forks_source_stays(shop, monkeypatch, id):
    fork_as_first_release(shop, monkeypatch, "copy")

    with pytest.raises(outlast.UsageError, match="outlast rm copy"):
        shop.here.do("rm", id=id)
    shop.run("copy")
    assert shop.paid == ["order"]


@pytest.mark.parametrize("end", ["done", "cancelled"])
def test_the_source_of_an_old_fork_stays_until_that_fork_is_removed(shop, monkeypatch, end):
    fork_as_first_release(shop, monkeypatch, "copy")
    if end == "done":
        shop.run("copy")
    else:
        shop.here.do("cancel", id="copy")
    assert shop.here.state("copy").status == end

    with pytest.raises(outlast.UsageError, match="outlast rm copy"):
        shop.here.do("rm")
    shop.again("rewind", 0, "copy")
    assert shop.paid == ["order"]

    shop.here.do("rm", id="copy")
    assert shop.here.do("rm") == ["r", "r/a", "r/a/b", "r/a/b/c"]


def test_a_new_fork_of_an_old_fork_needs_neither_of_its_sources(shop, monkeypatch):
    fork_as_first_release(shop, monkeypatch, "copy")
    shop.here.do("fork", 0, "new", id="copy")
    shop.here.do("rm", id="copy")
    shop.here.do("rm")

    shop.run("new")
    shop.again("rewind", 0, "new")
    assert shop.paid == ["order"]


def test_an_old_fork_of_an_old_fork_keeps_the_first_source(shop, monkeypatch):
    fork_as_first_release(shop, monkeypatch, "copy")
    with copying_nothing(monkeypatch):
        shop.here.do("fork", 0, "second", id="copy")
    shop.here.do("rm", id="copy")

    with pytest.raises(outlast.UsageError, match="outlast rm second"):
        shop.here.do("rm")


@pytest.mark.parametrize("kind", ["created", "rewound"])
def test_a_damaged_fork_hides_no_other_and_keeps_nothing(shop, monkeypatch, kind):
    fork_as_first_release(shop, monkeypatch, "before", "copy", "after")
    with closing(apsw.Connection(str(shop.here.store / "store.db"))) as database:
        database.execute(
            "UPDATE journal SET checksum = checksum + 1 WHERE kind = ? "
            "AND run IN (SELECT key FROM runs WHERE id IN ('before', 'after'))",
            [kind],
        )

    with pytest.raises(outlast.UsageError, match="outlast rm copy"):
        shop.here.do("rm")
    shop.here.do("rm", id="copy")
    shop.here.do("rm")
    assert shop.here.do("rm", id="before") == ["before"]


def test_the_source_of_a_new_fork_can_be_removed_at_once(shop):
    shop.first(["spawn", "child", ["a"]])
    shop.here.do("fork", 0, "copy")
    shop.here.do("rm")

    shop.run("copy")
    assert shop.paid == ["a"]


def test_exporting_a_fork_by_the_first_release_asks_for_its_source(
    shop, monkeypatch, tmp_path, caplog
):
    with copying_nothing(monkeypatch):
        shop.first(["spawn", "child", ["a"]])
        shop.here.do("fork", 0, "copy")

    shop.here.do("export", tmp_path / "archive", id="copy")
    assert "forked this run from 'r'" in caplog.text


# What a person is shown.


def outlast_command(here, *words):
    command = [sys.executable, "-m", "outlast", *words, "--store", here.store]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


APP = """
import outlast

@outlast.effect(undo=lambda result: None)
def refund(): ...

@outlast.task
def child():
    refund()

@outlast.task
def first():
    refund()
    outlast.sync.spawn(child(), id="child").result()
    outlast.sync.continue_with(second())

@outlast.task
def second():
    return "the end"
"""


def test_a_forks_next_command_is_for_its_own_task_and_works(here, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(APP)
    outlast_command(here, "run", "app.py:first", "--id", "r")

    preview = outlast_command(here, "rewind", "r", "0", "--undo", "--dry-run")
    assert re.search(r"\n +c3 +refund +done +yes.*\n +r/child c3 +refund +done +no", preview)
    for checkpoint, task in (0, "first"), (here.state().checkpoint, "second"):
        here.do("fork", checkpoint, task)
        words = shlex.split(here.state(task).next)[1:5]
        assert words == ["run", f"app.py:{task}", "--id", task]
        assert "the end" in outlast_command(here, *words)
