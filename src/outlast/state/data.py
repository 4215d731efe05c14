"""Plain data, the only thing that a store holds: JSON's types and bytes, packed as msgpack."""

import base64
import dataclasses
import json
import math
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from itertools import repeat
from typing import Any

import msgpack
import zstandard
from pydantic import BaseModel, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

from outlast.state.errors import BadValue, StoreDamaged

MAX_VALUE_BYTES = 256 * 1024 * 1024

_SCALARS = (str, bool, int, float, bytes, type(None))
EXACT_SCALARS: frozenset[type] = frozenset(_SCALARS)
_TEXT = frozenset([str])
_BIG_INTEGER = 1
_TOO_LONG_FOR_DECIMAL: int = 10**4300
"""By default, Python neither writes nor reads an integer of this size in decimal."""
_KEPT_BUFFER = 1 << 20
_ANY: TypeAdapter[Any] = TypeAdapter(Any, config={"defer_build": True})


class _Zstd(threading.local):
    """A compressor and a decompressor for each thread. They are costly, and unsafe to share."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


ZSTD = _Zstd()


def pack(data: Any) -> bytes:
    packed: bytes = _PACKERS.packer.pack(data)
    if len(packed) > _KEPT_BUFFER:
        _PACKERS.renew()
    return packed


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, unicode_errors="surrogatepass", ext_hook=_unpack_integer)


def _pack_integer(number: int) -> msgpack.ExtType:
    return msgpack.ExtType(_BIG_INTEGER, hex(number).encode())


def _unpack_integer(_code: int, digits: bytes) -> int:
    return int(digits, 16)


class _Packers(threading.local):
    """A packer for each thread. It is costly to make, and keeps its largest buffer."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self.packer = msgpack.Packer(unicode_errors="surrogatepass", default=_pack_integer)


_PACKERS = _Packers()


def freeze(data: Any, corrections: Any = None) -> bytes:
    """The stored form of a value that may be large. Its corrections, if any, follow its data."""
    return compress(pack(data) if corrections is None else pack(data) + pack(corrections))


def compress(packed: bytes) -> bytes:
    if len(packed) > MAX_VALUE_BYTES:
        raise BadValue(
            f"it takes {len(packed) / 2**20:,.0f} MiB, and the limit is "
            f"{MAX_VALUE_BYTES // 2**20} MiB. Write it to the workspace instead"
        )
    return ZSTD.compress(packed)


def thaw(frozen: bytes | None) -> Any:
    """A stored value's plain data, which is all that reports show of it."""
    return thaw_with_corrections(frozen)[0]


def thaw_with_corrections(frozen: bytes | None) -> tuple[Any, Any]:
    """The reverse of `freeze`."""
    if frozen is None:
        return None, None
    try:
        if not 0 <= zstandard.frame_content_size(frozen) <= MAX_VALUE_BYTES:
            raise ValueError("its size is wrong")
        try:
            return unpack(ZSTD.decompress(frozen)), None
        except msgpack.ExtraData as both:
            return vars(both)["unpacked"], unpack(vars(both)["extra"])
    except (zstandard.ZstdError, ValueError) as error:
        raise StoreDamaged(f"A stored value is damaged ({error}). Run: outlast check") from error


def is_plain(value: Any, sequences: tuple[type, ...] = (list,)) -> bool:
    """Whether the value is plain data already, with no subclass and no key that is not text."""
    try:
        return _is_plain(value, sequences)
    except RecursionError:
        return False


def _is_plain(value: Any, sequences: tuple[type, ...]) -> bool:
    if type(value) is dict and _TEXT.issuperset(map(type, value)):
        value = value.values()
    elif type(value) not in sequences:
        return type(value) in EXACT_SCALARS
    flat = EXACT_SCALARS.issuperset(map(type, value))
    return flat or all(map(_is_plain, value, repeat(sequences)))


def plain(value: Any, convert: Callable[[Any], Any] | None = None) -> Any:
    """A copy of `value` in plain data. Other types go through `convert`, or are refused."""
    if type(value) in EXACT_SCALARS:
        return value
    if isinstance(value, Mapping):
        data = {key_text(key, convert): plain(item, convert) for key, item in value.items()}
        if len(data) < len(value):
            raise BadValue("two of its keys are the same once they are text")
        return data
    if isinstance(value, list | tuple):
        return [plain(item, convert) for item in value]
    if isinstance(value, _SCALARS):
        return value.value if isinstance(value, Enum) else unpack(pack(value))
    if convert is None:
        raise BadValue(f"{type(value).__name__} is not JSON, and no annotation describes it")
    return plain(convert(value), convert)


def key_text(key: Any, convert: Callable[[Any], Any] | None) -> str:
    """A mapping's key as plain data has it."""
    data = plain(key, convert)
    if isinstance(data, bytes | list | dict):
        raise BadValue(f"{type(key).__name__} cannot be a key")
    data = as_json(data) if is_huge_integer(data) else data
    return data if isinstance(data, str) else json.dumps(data)


def is_model(value: Any) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))


def by_inference(value: Any) -> Any:
    """Converts a value of a type that pydantic knows, one step towards plain data."""
    if isinstance(value, set | frozenset):
        # Sorted, since the order of a set changes from one process to the next.
        return sorted((plain(item, by_inference) for item in value), key=pack)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if is_model(value):
        return _ANY.dump_python(value, warnings=False)
    if isinstance(value, Iterator):
        raise BadValue(f"{type(value).__name__} is not data")
    return to_jsonable_python(value, fallback=_refuse)


def without_secrets(value: Any) -> Any:
    """As `by_inference`, with numpy's numbers. Refuses a secret, which would become asterisks."""
    if isinstance(value, SecretStr | SecretBytes):
        raise BadValue(f"{type(value).__name__} is never stored")
    return with_numpy(by_inference, value)


def with_numpy(convert: Callable[[Any], Any], value: Any) -> Any:
    """As `convert`, but takes numpy's numbers too."""
    if (number := from_numpy(value)) is not value:
        return number
    return convert({*map(from_numpy, value)} if isinstance(value, set | frozenset) else value)


def from_numpy(value: Any) -> Any:
    """Python's own number in place of one of numpy's. Any other value is returned as it is."""
    scalar: Any = getattr(sys.modules.get("numpy"), "generic", ())
    if isinstance(value, scalar) and value.dtype.kind in "biuf":
        return number if type(number := value.item()) in EXACT_SCALARS else value
    return value


def _refuse(value: Any) -> Any:
    raise BadValue(f"{type(value).__name__} is not data")


def ordered(data: Any) -> Any:
    """Plain data with its keys sorted, so that equal values pack to equal bytes."""
    if type(data) is dict:
        if EXACT_SCALARS.issuperset(map(type, data.values())):
            return dict(sorted(data.items()))
        return {key: ordered(data[key]) for key in sorted(data)}
    return [ordered(item) for item in data] if type(data) is list else data


def is_huge_integer(data: Any) -> bool:
    """Whether `repr` and `json` would refuse this value for its number of digits."""
    return isinstance(data, int) and abs(data) >= _TOO_LONG_FOR_DECIMAL


def as_json(data: Any) -> Any:
    """Plain data as strict JSON can show it.

    Bytes become base64, a huge integer becomes hexadecimal, and NaN and infinities become text.
    """
    if is_huge_integer(data):
        return hex(data)
    if isinstance(data, dict):
        return {key: as_json(item) for key, item in data.items()}
    if isinstance(data, list):
        return [as_json(item) for item in data]
    if isinstance(data, bytes):
        return base64.b64encode(data).decode()
    return json.dumps(data) if isinstance(data, float) and not math.isfinite(data) else data
