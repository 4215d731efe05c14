"""Classes for the tests of values. They are at the top level, where a stored name finds them."""

import enum
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

OSLO = ZoneInfo("Europe/Oslo")
EVE_OF_CLOCK_CHANGE = datetime(2026, 3, 28, 8, 30, tzinfo=OSLO)


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Mode(enum.StrEnum):
    FAST = "fast"


class Shape(enum.Enum):
    ROUND = 1
    SQUARE = 4


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Payment(BaseModel):
    amount: Decimal
    note: Any = None


class Refund(Payment):
    reason: str


class Open(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


@dataclass(frozen=True, slots=True)
class Event:
    at: datetime


@dataclass(frozen=True, slots=True)
class Meeting(Event):
    about: Any


@dataclass
class Tally:
    total: Any = field(init=False, default=0)


class Point(NamedTuple):
    x: int
    y: Any


class Row(TypedDict):
    b: Any
    a: Payment


class Text(str):
    pass
