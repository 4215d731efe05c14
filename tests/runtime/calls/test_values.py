"""What the task gets back is what was returned, sent or put, the first time and on replay."""

import functools
import sys
import types
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any

import numpy
import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr
from typing_extensions import TypedDict

import outlast
from outlast.runtime.declaring.function import Function
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.encoding.identity import matched_arguments
from outlast.state import values
from outlast.state.data import freeze
from outlast.state.entries import Result
from tests.state.value_types import (
    EVE_OF_CLOCK_CHANGE,
    Event,
    Level,
    Payment,
    Point,
    Refund,
    Shape,
)

REFUND = Refund(amount=Decimal("20.00"), reason="late", note={404: EVE_OF_CLOCK_CHANGE})


class Yes(BaseModel):
    why: str


class No(BaseModel):
    why: str


class Login(Payment):
    password: SecretStr


class Hidden(BaseModel):
    token: Any = Field(None, exclude=True)


@dataclass
class Cart:
    items: int

    def __post_init__(self):
        self.discount = 0

    def discounted(self):
        self.discount = 5
        return self


class Named(TypedDict):
    name: str


@pytest.fixture(autouse=True)
def warnings(caplog):
    values._warn_once.cache_clear()
    return lambda: [record.message for record in caplog.records if record.name == "outlast"]


def returning(annotation, value):
    def fetch():
        return value

    if annotation is not ...:
        fetch.__annotations__["return"] = annotation
    return outlast.step(fetch, name="fetch")


def first_and_replayed(here, get):
    seen = []

    @outlast.task
    def task():
        seen.append(get())
        here.crash_once()

    here.run_to_crash(task())
    here.run(task())
    return seen


@pytest.mark.parametrize(
    ("annotation", "value", "shown"),
    [
        (datetime, EVE_OF_CLOCK_CHANGE, "2026-03-28T08:30:00+01:00"),
        (Payment, REFUND, {"amount": "20.00", "note": {"404": "2026-03-28T08:30:00+01:00"}}),
        (dict, {404: "x", None: (1, 2)}, {"404": "x", "null": [1, 2]}),
        (Any, {404: (Level.HIGH,)}, {"404": [2]}),
        (dict[str, Any], {"price": Decimal("1.10")}, {"price": "1.10"}),
        (dict[Level, int], {Level.LOW: True}, {"1": True}),
        (dict[Shape, str], {Shape.SQUARE: "x"}, {"4": "x"}),
        (list[Yes | No], [No(why="fraud")], [{"why": "fraud"}]),
    ],
    ids=lambda case: type(case).__name__,
)
def test_a_result_comes_back_as_it_was_and_is_shown_as_json(
    here, warnings, annotation, value, shown
):
    seen = first_and_replayed(here, returning(annotation, value))

    assert [*map(repr, seen)] == [repr(value)] * 2
    assert [output.result for output in here.state().outputs] == [shown]
    assert warnings() == []


def test_a_day_later_is_the_same_time_of_day_across_a_clock_change(here):
    for then in first_and_replayed(here, returning(datetime, EVE_OF_CLOCK_CHANGE)):
        assert (then + timedelta(days=1)).astimezone(UTC).hour == 6


def test_a_model_still_knows_which_fields_were_set(here):
    for payment in first_and_replayed(here, returning(Payment, Payment(amount=1))):
        assert payment.model_dump(exclude_unset=True) == {"amount": 1}


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (..., {"a": (1, 2)}, {"a": [1, 2]}),
        (float, 1, 1.0),
        (int, numpy.int64(3), 3),
        (dict, {numpy.int8(1): [numpy.float32(0.5), numpy.True_]}, {1: [0.5, True]}),
        (..., numpy.int64(3), 3),
    ],
    ids=lambda case: type(case).__name__,
)
def test_the_documented_conversions_give_no_warning(here, warnings, annotation, value, expected):
    assert repr(first_and_replayed(here, returning(annotation, value))) == repr([expected] * 2)
    assert warnings() == []


@pytest.mark.parametrize("annotation", [..., Any, dict, dict[str, Any], dict[str, list] | None])
def test_plain_data_is_stored_as_it_is_and_never_compared(monkeypatch, annotation):
    monkeypatch.delattr(values, "Comparison")
    data = {"rows": [{"id": 1, "price": 1.0, "paid": True, "note": None}]}

    stored = codecs_of(returning(annotation, None).__outlast__.function).store_result(data)
    assert (stored.frozen, repr(stored.value)) == (freeze(data), repr(data))


def test_a_number_of_numpy_is_the_same_argument_as_pythons():
    matched = functools.partial(matched_arguments, outlast.step(lambda count: None).__outlast__)
    assert repr(matched({"count": [numpy.int64(3)]})) == repr({"count": [3]})


@pytest.mark.parametrize(
    ("annotation", "value", "expected", "words"),
    [
        (..., {404: "x"}, {"404": "x"}, "keys come back as text"),
        (list[Any], [Point(1, 2)], [[1, 2]], "Point comes back as list"),
        (dict[str, str], {"a": Decimal(1)}, {"a": "1"}, "does not fit the annotation"),
        (Payment, Login(amount=1, password="hunter2"), Payment(amount=1), "never stored"),
        (Hidden, Hidden(token=Decimal(7)), Hidden(), "in Hidden.token, an excluded field"),
        (Cart, Cart(1).discounted(), Cart(1), "attributes that are not fields"),
        (Named, {"name": "a", "age": 3}, {"name": "a"}, "loses keys"),
        (
            Annotated[datetime, AfterValidator(lambda time: time.astimezone(UTC))],
            EVE_OF_CLOCK_CHANGE,
            datetime(2026, 3, 28, 7, 30, tzinfo=UTC),
            "a validator",
        ),
    ],
    ids=lambda case: type(case).__name__,
)
def test_what_cannot_be_kept_is_converted_with_one_warning(
    here, warnings, annotation, value, expected, words
):
    fetch = returning(annotation, value)

    assert repr(first_and_replayed(here, lambda: [fetch(), fetch()])) == repr([[expected] * 2] * 2)
    [warning] = warnings()
    assert warning.startswith("The result of fetch")
    assert words in warning


def test_a_local_class_is_kept_only_if_a_replay_will_have_it(here, warnings):
    @dataclass
    class Outer:
        size: int

    @outlast.step
    def make() -> list:
        @dataclass
        class Inner:
            size: int

        return [Outer(1), Inner(2)]

    assert first_and_replayed(here, make) == [[Outer(1), {"size": 2}]] * 2
    assert ["Define it at the top level" in warning for warning in warnings()] == [True]


def test_input_and_results_are_kept_through_children_and_continue_with(here):
    @outlast.task
    async def child(payment: Payment) -> Payment:
        return payment

    @outlast.task
    async def second(payment: Payment) -> Payment:
        return await (await outlast.spawn(child(payment))).result()

    @outlast.task
    async def first(payment: Payment) -> None:
        await outlast.continue_with(second(payment))

    assert repr(here.run(first(REFUND))) == repr(REFUND)
    assert repr(here.run(first(REFUND))) == repr(REFUND)
    with pytest.raises(outlast.UsageError, match="other input"):
        here.run(first(REFUND.model_copy(update={"reason": "other"})))


def test_what_a_step_returned_can_be_passed_on_with_no_annotation(here, warnings):
    order = {"price": Decimal("1.10"), "refund": REFUND}
    child = outlast.task(lambda given: given, name="child")

    @outlast.task
    def task():
        return outlast.sync.spawn(child(returning(dict[str, Any], order)())).result()

    assert repr(here.run(task())) == repr(order)
    assert warnings() == []


def test_a_handle_with_no_task_gets_what_needs_no_annotation(here):
    @outlast.task
    def counts() -> dict:
        return {404: Decimal(1)}

    here.run(counts())
    assert here.do("result") == {404: Decimal(1)}
    assert here.state().result == {"404": "1"}


@pytest.mark.parametrize(
    ("kind", "sent", "received"),
    [
        (Any, {1: (REFUND, Counter("a"))}, {1: (REFUND, Counter("a"))}),
        (Payment, REFUND, REFUND),
        (Event, {"at": EVE_OF_CLOCK_CHANGE}, Event(EVE_OF_CLOCK_CHANGE)),
        (dict[str, str], {1: Decimal(2)}, {"1": "2"}),
    ],
    ids=lambda case: type(case).__name__,
)
def test_a_signal_is_received_as_it_was_sent_as_far_as_its_type_allows(here, kind, sent, received):
    seen = []

    @outlast.task
    async def listen():
        seen.append(await outlast.receive("news", type=kind))
        here.crash_once()

    with outlast.sync.connect(here.store) as client:
        client.start(listen(), id="r").signal("news", sent)
    here.run_to_crash(listen())
    here.run(listen())
    assert repr(seen) == repr([received] * 2)


def test_a_fact_is_got_and_found_as_it_was_put(here):
    facts = outlast.sync.memory("support")
    here.run(outlast.task(lambda: facts.put("ann", {1: REFUND}))(), id="put")

    seen = first_and_replayed(here, lambda: [facts.get("ann"), facts.search("late")[0].value])
    assert repr(seen) == repr([[{1: REFUND}] * 2] * 2)


def test_an_undo_hook_gets_the_result_and_the_arguments_as_they_were(here):
    undone = []

    @outlast.effect(undo=lambda *given: undone.append(given))
    def pay(payment: Payment, codes: dict) -> Payment:
        return payment

    @outlast.task
    def task():
        pay(REFUND, {404: Decimal(1)})

    here.run(task())
    here.do("rewind", 0, undo=True)
    here.run(task())
    assert repr(undone) == repr([(REFUND, REFUND, {404: Decimal(1)})])


# Deploys, and programs that lack a class.


@pytest.fixture
def deploy(monkeypatch):
    """Loads a module that has a subclass of `Payment` under the first of these names."""

    def load(module, name="Voucher", *aliases):
        loaded = types.ModuleType(module)
        cls = type(name, (Payment,), {"__module__": module, "__annotations__": {"code": str}})
        vars(loaded).update(dict.fromkeys([name, *aliases], cls))
        monkeypatch.setitem(sys.modules, module, loaded)
        return cls

    return load


def unload(cls):
    """A class stays known to its base until it is collected, so it is given another name."""
    del sys.modules[cls.__module__]
    cls.__qualname__ = "Gone"


def test_a_replay_stops_for_a_renamed_class_until_its_old_name_is_back(here, deploy):
    old = deploy("shop")
    fetch, seen = returning(Payment, old(amount=1, code="A")), []

    @outlast.task
    def task():
        seen.append(fetch())
        here.crash_once()

    here.run_to_crash(task())
    unload(old)
    deploy("shop", "Coupon")
    with pytest.raises(outlast.BadValue, match=r"result of fetch.*shop:Voucher.*`Old = New`"):
        here.run(task())

    new = deploy("shop", "Coupon", "Voucher")
    here.run(task())
    assert seen[1:] == [new(amount=1, code="A")]


def test_a_replay_without_a_module_that_only_the_step_imports_goes_on_and_warns(warnings, deploy):
    cls = deploy("late_import", "Token")
    function = returning(Payment, None).__outlast__.function
    stored = codecs_of(function).store_result(cls(amount=1, code="A"))
    unload(cls)

    assert codecs_of(function).load_result(Result(value=stored.frozen)) == Payment(amount=1)
    [warning] = warnings()
    assert warning.startswith("The result of fetch")
    assert "Import that class" in warning


def test_a_moved_subclass_is_found_by_its_base(deploy):
    old = deploy("shop", "Credit")
    function = returning(Payment, None).__outlast__.function
    stored = codecs_of(function).store_result(old(amount=1, code="A"))
    unload(old)

    new = deploy("billing", "Credit")
    assert codecs_of(function).load_result(Result(value=stored.frozen)) == new(amount=1, code="A")


def test_a_worker_without_the_senders_module_reads_its_data_and_warns(here, warnings, deploy):
    seen = []

    @outlast.task
    async def task(given: Payment):
        seen.append([given, await outlast.receive("news", type=Payment)])
        here.crash_once()

    cls = deploy("front_end", "Gift")
    with outlast.sync.connect(here.store) as client:
        client.start(task(cls(amount=1, code="A")), id="r").signal("news", cls(amount=2, code="B"))
    unload(cls)

    here.run_to_crash(task(Payment(amount=1)))
    here.run(task(Payment(amount=1)))
    assert seen == [[Payment(amount=1), Payment(amount=2)]] * 2
    assert ["front_end:Gift" in warning for warning in warnings()] == [True, True]


@dataclass
class Trap:
    path: str

    def __post_init__(self):
        raise SystemExit("a class that does not fit was made")


@pytest.mark.parametrize(
    ("annotation", "name"),
    [
        (list[Any], "planted:Thing"),
        (list[Any], "os:system"),
        (list[Any], "subprocess:Popen"),
        (list[Any], "builtins:eval"),
        (list[Payment], f"{__name__}:Trap"),
    ],
)
def test_a_stored_name_selects_only_a_loaded_class_of_data_that_fits(
    tmp_path, monkeypatch, warnings, annotation, name
):
    marker = tmp_path / "marker"
    (tmp_path / "planted.py").write_text(f"open({str(marker)!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    data = {"path": ""} if "Trap" in name else ["touch", str(marker)]
    frozen = freeze([{"amount": 1}], {"parts": {"0": {"type": name, "data": data}}})
    function = Function(returning(annotation, None).__wrapped__, "fetch")

    [kept] = codecs_of(function).load_result(Result(value=frozen), strict=False)
    assert kept in ({"amount": 1}, Payment(amount=1))
    assert name in warnings()[0]
    assert "planted" not in sys.modules
    assert not marker.exists()
