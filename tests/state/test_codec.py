import enum
import math
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr

from outlast.state.codec import Codec
from outlast.state.data import freeze, thaw
from outlast.state.errors import BadValue

ODD = "nul \0 and lone \ud83d \ude00 \ud83d\ude00"


class Colour(enum.IntEnum):
    RED = 1


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    note: str = Field(alias="Note")
    blob: bytes
    at: datetime


def round_trip(annotation, value):
    codec = Codec(annotation)
    return codec.decode(thaw(freeze(codec.encode(value))))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, {ODD: [ODD, b"\xff", 10**40, -(10**40), math.inf, None]}),
        (dict[str, str], {ODD: ODD}),
        (Order | None, Order(Note=ODD, blob=b"\xff", at=datetime.now(UTC))),
        (dict[int, tuple[Decimal, Path]], {1: (Decimal("1.10"), Path("/a"))}),
        (dict[UUID, frozenset[Colour]], {UUID(int=1): frozenset({Colour.RED})}),
        (list[bytes | str], [b"a", "a"]),
    ],
)
def test_values_come_back_unchanged(annotation, value):
    assert round_trip(annotation, value) == value


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, object()),
        (Any, LOOP),
        (Any, {1: "a", "1": "b"}),
        (int, "many"),
        (None, 3),
        (dict[str, Any], {"a": object()}),
        (list[Any], [iter([1])]),
        (SecretStr, SecretStr("x")),
    ],
)
def test_values_that_would_not_come_back_are_refused(annotation, value):
    with pytest.raises(BadValue):
        round_trip(annotation, value)


class Yes(BaseModel):
    why: str


class No(BaseModel):
    why: str


class Price(BaseModel):
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


@pytest.mark.parametrize(
    ("annotation", "value"), [(list[Yes | No], [No(why="fraud")]), (Price, Price(cents=5))]
)
def test_a_value_that_would_come_back_changed_is_refused(annotation, value):
    codec = Codec(annotation)
    with pytest.raises(BadValue):
        codec.decode_faithfully(codec.encode(value), value)
