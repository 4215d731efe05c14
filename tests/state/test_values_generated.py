"""For generated values and annotations, what comes back is what went in, or there is a warning.

`EXAMPLES=5000` searches further.
"""

import dataclasses
import os
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Optional
from unittest.mock import patch
from uuid import UUID
from zoneinfo import ZoneInfo

from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import outlast
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.encoding.inputs import bound_to_input, encode_input
from outlast.state import values
from outlast.state.codec import ANYTHING
from outlast.state.entries import Created, Result, Signal
from outlast.state.errors import BadValue
from tests.state import value_types as t

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", 150)),
    suppress_health_check=list(HealthCheck),
)

words = st.text("ab1é", max_size=3)
zones = [None, UTC, t.OSLO, ZoneInfo("America/St_Johns"), timezone(timedelta(hours=-5), "EST")]
times = st.datetimes(datetime(1800, 1, 1), timezones=st.sampled_from(zones))
decimals = st.decimals(-1000, 1000, places=2)
KEYS = {
    str: words,
    int: st.integers(),
    bool: st.booleans(),
    UUID: st.uuids(),
    date: st.dates(),
    Decimal: decimals,
    **{cls: st.sampled_from(cls) for cls in (t.Level, t.Mode, t.Shape)},
}
SIMPLE = KEYS | {
    int: st.integers() | st.sampled_from(t.Level),
    str: words | st.just(t.Mode.FAST),
    type(None): st.none(),
    float: st.floats(),
    bytes: st.binary(max_size=3),
    datetime: times,
    time: st.times(timezones=st.sampled_from([None, UTC])),
    timedelta: st.timedeltas(timedelta(-9999), timedelta(9999)),
    Fraction: st.fractions(max_denominator=9),
    Path: st.just(Path("a/b")),
    t.Access: st.just(t.Access.READ | t.Access.WRITE),
}


def lists(items):
    return st.lists(items, max_size=3)


def dicts(keys, items):
    return st.dictionaries(keys, items, max_size=3)


def tally(total):
    made = t.Tally()
    made.total = total
    return made


def payments(inner):
    optional = {"note": inner}
    exact = st.fixed_dictionaries({"amount": decimals}, optional=optional)
    refunds = st.builds(t.Refund, amount=decimals, reason=words, note=inner)
    return exact.map(lambda fields: t.Payment(**fields)) | refunds


def events(inner):
    return st.builds(t.Event, times) | st.builds(t.Meeting, times, inner)


def holders(inner):
    """Values that hold others, and that an annotation of `Any` can keep."""
    mappings = st.one_of(dicts(keys, inner) for keys in KEYS.values())
    sets = st.one_of(st.sets(keys, max_size=3) for keys in KEYS.values())
    return st.one_of(
        *(lists(inner).map(cls) for cls in (list, tuple)),
        *(sets.map(cls) for cls in (set, frozenset)),
        *(mappings.map(cls) for cls in (dict, OrderedDict, lambda it: defaultdict(list, it))),
        lists(decimals).map(lambda items: deque(items, 5)),
        lists(words).map(Counter),
        payments(inner),
        events(inner),
        st.builds(t.Open, extra=inner),
        inner.map(tally),
    )


def nested(leaves):
    def either(others):
        # Unlike `st.recursive`, this keeps the strategy's repr short, which is costly to make.
        return st.composite(lambda draw: draw(others if draw(st.booleans()) else leaves))()

    return either(holders(either(holders(either(leaves)))))


anything = nested(st.one_of(*SIMPLE.values()))
texts = words.map(lambda word: t.Text(word + "!"))
awkward = nested(st.one_of(decimals, times, texts, st.builds(t.Point, st.integers(), decimals)))


ANNOTATED = [
    *SIMPLE.items(),
    (Any, anything),
    (dict, dicts(st.integers(), anything)),
    (dict[str, Any], dicts(words, anything)),
    (list[Any], lists(anything)),
    (t.Payment, payments(anything)),
    (t.Event, events(anything)),
    (t.Payment | t.Event | str, payments(anything) | events(anything) | words),
    (str | Decimal | datetime, words | decimals | times),
    (t.Point, st.builds(t.Point, st.integers(), anything)),
    (t.Row, st.fixed_dictionaries({"a": payments(anything), "b": anything})),
]
"""Annotations, each with a strategy for the values that fit it."""


@st.composite
def fitting(draw):
    """An annotation, and a value that fits it."""

    def pick(options):
        return options[draw(st.integers(0, len(options) - 1))]

    def annotated(depth):
        if not depth:
            return pick(ANNOTATED)
        (a, its), (b, others), key = annotated(depth - 1), annotated(0), pick([*KEYS])
        return pick(
            [
                (list[a], lists(its)),
                (tuple[a, ...], lists(its).map(tuple)),
                (tuple[a, b], st.tuples(its, others)),
                (Sequence[a], lists(its).map(pick([list, tuple]))),
                (dict[key, a], dicts(KEYS[key], its)),
                (Mapping[key, a], dicts(KEYS[key], its).map(OrderedDict)),
                (set[key], st.sets(KEYS[key], max_size=3)),
                (Optional[a], its),  # noqa: UP045 (`None | None` is an error)
                (Annotated[a, "a remark"], its),
            ]
        )

    annotation, its = annotated(pick([0, 1, 2]))
    return annotation, draw(its)


def exactly(value):
    """All that can be told about a value, in a form that `==` compares."""
    if isinstance(value, BaseModel):
        about = exactly(dict(value)), value.model_fields_set
    elif dataclasses.is_dataclass(value):
        about = [exactly(getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, Mapping):
        entries = [(exactly(key), exactly(item)) for key, item in value.items()]
        order = entries if isinstance(value, OrderedDict) else sorted(entries, key=first_repr)
        about = order, getattr(value, "default_factory", None)
    elif isinstance(value, set | frozenset):
        about = sorted(map(exactly, value), key=repr)
    elif isinstance(value, list | tuple | deque):
        about = [*map(exactly, value)], getattr(value, "maxlen", None)
    elif isinstance(value, datetime | time):
        about = value.isoformat(), value.fold, getattr(value.tzinfo, "key", None), value.tzname()
    else:
        about = repr(value)
    return type(value), about


def first_repr(pair):
    return repr(pair[0])


def task_of(annotation):
    def echo(value):
        return value

    echo.__annotations__ = {"value": annotation, "return": annotation}
    return outlast.task(echo)


def as_a_result(annotation, value):
    function = task_of(annotation)._function
    stored = codecs_of(function).store_result(value)
    return stored.value, codecs_of(function).load_result(
        Result(value=stored.frozen, type=stored.type)
    )


def as_input(annotation, value):
    task = task_of(annotation)
    return (bound_to_input(task, Created(value=encode_input(task, {"value": value}).frozen()))(),)


def as_a_signal(annotation, value):
    function = task_of(annotation)._function
    stored = codecs_of(function).receive(
        Signal(value=values.encode_for_any_reader(value, "It").frozen())
    )
    return stored.value, codecs_of(function).load_result(
        Result(value=stored.frozen, type=stored.type)
    )


def as_a_fact(value):
    stored = values.Encoded.thawed(values.encode_for_any_reader(value, "It").frozen())
    subject = values.Subject("It")
    return (values.decode(stored, ANYTHING, subject),)


def with_warnings(trip, *arguments):
    warnings = []
    with patch.object(values, "_warn_once", warnings.append):
        return [*map(exactly, trip(*arguments))], warnings


@seeded
@given(fitting())
def test_a_value_that_fits_its_annotation_comes_back_exactly_and_with_no_warning(case):
    for trip in as_a_result, as_input, as_a_signal:
        copies, warnings = with_warnings(trip, *case)
        assert copies == [exactly(case[1])] * len(copies)
        # A sender cannot know that the receiver's annotation will name a NamedTuple.
        assert not [w for w in warnings if not (trip is as_a_signal and "Point comes back" in w)]


@seeded
@given(
    st.sampled_from([list, list[Any], Sequence[Any], tuple, list[str], list[t.Payment]]), awkward
)
def test_any_other_result_comes_back_exactly_or_is_warned_of_or_refused(annotation, value):
    try:
        (first, replayed), warnings = with_warnings(as_a_result, annotation, [value])
    except BadValue:
        reject()
    assert first == replayed
    assert (first == exactly([value])) == (not warnings)


@seeded
@given(awkward)
def test_a_fact_comes_back_exactly_or_is_warned_of(value):
    [copy], warnings = with_warnings(as_a_fact, value)
    assert (copy == exactly(value)) == (not warnings)
