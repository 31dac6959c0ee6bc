"""How the everyday objects of other libraries become plain values.

Each object is converted by its own library's convention, which is found by looking at its class.
Nothing here imports such a library, so a program pays only for those that it uses.
"""

import dataclasses
import ipaddress
import os
from collections import UserString
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec
from msgspec.msgpack import Ext


class Unsupported(Exception):
    """An object has no plain form. The message completes a sentence that begins with its place."""


def simplify(value: Any) -> Any:
    """Convert one object to a built-in type. Its members may still need converting.

    Raises `Unsupported`, or whatever the object's own conversion method raises.
    """
    kind = type(value)
    if _library(kind) == "pandas" and kind.__name__ in _PANDAS:
        return _PANDAS[kind.__name__](value)
    for base, convert in _BY_BASE_CLASS:
        if issubclass(kind, base):
            return convert(value)
    # Look at the class, because a proxy or a mock claims to have every attribute.
    for attribute, convert in _BY_ATTRIBUTE:
        if hasattr(kind, attribute):
            return convert(value)
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, Sequence | Set | ValuesView):
        return list(value)
    if isinstance(value, Iterator):
        raise Unsupported(f"is of type {type_name(kind)}, which can be read only once; use a list")
    raise Unsupported(
        f"is of type {type_name(kind)}, which cannot be encoded; use None, bool, int, float, str,"
        " bytes, and lists and dicts of them"
    )


def minimum_bytes(value: Any) -> int:
    """A lower bound on the packed size of an array or a range.

    These take far more memory as lists, so one that cannot fit is refused before it is converted.
    """
    if type(value) is range:
        return max(0, (value.stop - value.start) // value.step)
    if hasattr(type(value), "__array__") and isinstance(size := getattr(value, "size", 0), int):
        is_float = getattr(getattr(value, "dtype", None), "kind", None) == "f"
        return size * (9 if is_float else 1)
    return 0


def type_name(kind: type) -> str:
    """The name of a class with that of its library, such as `numpy.ndarray`."""
    library = _library(kind)
    return kind.__name__ if library in ("builtins", "__main__") else f"{library}.{kind.__name__}"


def _library(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _fields(value: Any, names: list[str]) -> dict[str, Any]:
    members = ((name, getattr(value, name, msgspec.UNSET)) for name in names)
    return {name: member for name, member in members if member is not msgspec.UNSET}


def _dataclass(value: Any) -> dict[str, Any]:
    return _fields(value, [field.name for field in dataclasses.fields(value)])


def _attrs(value: Any) -> dict[str, Any]:
    return _fields(value, [a.name for a in value.__attrs_attrs__ if not a.name.startswith("_")])


def _struct(value: msgspec.Struct) -> Any:
    """Only msgspec knows a Struct's tag, renamed fields and omitted defaults, so it converts it.

    The objects that msgspec does not know are set aside meanwhile, and put back unconverted.
    """
    unknown: dict[bytes, Any] = {}

    def set_aside(member: Any) -> Ext:
        label = b"set aside %d" % id(member)
        unknown[label] = member
        return Ext(0, label)

    def put_back(code: int, data: memoryview) -> Any:
        return unknown.get(bytes(data), Ext(code, bytes(data)))

    try:
        packed = msgspec.msgpack.encode(value, enc_hook=set_aside)
        return msgspec.msgpack.decode(packed, ext_hook=put_back)
    except (OverflowError, UnicodeError, RecursionError, msgspec.DecodeError):
        # As a dict, the member that is at fault is found and named.
        return _fields(value, list(value.__struct_fields__))


def _pydantic(model: Any) -> Any:
    if hasattr(type(model), "to_dict"):
        # The OpenAI and Anthropic libraries leave out the fields that the server did not send.
        # Their servers refuse some of those as nulls, when a message is sent back as history.
        return model.to_dict()
    try:
        return model.model_dump(mode="json", by_alias=True)
    except ValueError:  # It holds something that JSON cannot, such as binary data or an array.
        return model.model_dump(by_alias=True)


def _array(array: Any) -> Any:
    dtype = getattr(array, "dtype", None)
    if str(dtype) in ("datetime64[ns]", "timedelta64[ns]") and _library(type(array)) == "numpy":
        array = array.astype(str(dtype).replace("[ns]", "[us]"))  # `tolist` would give integers.
    plain = array.tolist()
    return float(plain) if type(plain) is type(array) else plain  # A long double stays itself.


def _data_frame(frame: Any) -> Any:
    only_numbers_the_rows = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    if not only_numbers_the_rows:
        frame = frame.reset_index()
    if not frame.columns.is_unique:
        raise Unsupported("is a DataFrame in which two columns have one name; rename one")
    return frame.to_dict("records")


def _series(series: Any) -> Any:
    if not series.index.is_unique:
        raise Unsupported("is a Series in which two items have one label; use its tolist()")
    return series.to_dict()


_PANDAS: dict[str, Callable[[Any], Any]] = {
    "DataFrame": _data_frame,
    "Series": _series,
    "NAType": lambda missing: None,
    "NaTType": lambda missing: None,
    "Period": str,
    "Interval": str,
}

# The first match wins. A subclass is read through its base class, whose methods give the content
# even if the subclass prints itself in another way.
_BY_BASE_CLASS: list[tuple[Any, Callable[[Any], Any]]] = [
    (Enum, lambda member: member.value),
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (bytes | bytearray | memoryview, lambda data: memoryview(data).tobytes()),
    (dict, lambda mapping: dict(mapping.items())),
    (list, list),
    (tuple, tuple),
    (set, set),
    (frozenset, frozenset),
    (datetime, lambda moment: datetime.combine(datetime.date(moment), datetime.timetz(moment))),
    (date, lambda day: date(day.year, day.month, day.day)),
    (time, lambda t: time(t.hour, t.minute, t.second, t.microsecond, t.tzinfo, fold=t.fold)),
    (timedelta, timedelta.__pos__),
    (Decimal, Decimal),
    (UUID, lambda id: UUID(int=id.int)),
    (msgspec.Struct, _struct),
    (msgspec.Raw, msgspec.msgpack.decode),
    (os.PathLike, os.fspath),
    (SimpleNamespace, vars),
    (UserString | ipaddress.IPv4Address | ipaddress.IPv6Address, str),
    (ipaddress.IPv4Network | ipaddress.IPv6Network, str),
]

_BY_ATTRIBUTE: list[tuple[str, Callable[[Any], Any]]] = [
    ("__dataclass_fields__", _dataclass),
    ("__attrs_attrs__", _attrs),
    ("model_dump", _pydantic),
    ("__json_encoder__", lambda model: model.dict(by_alias=True)),  # A model of pydantic 1.
    ("unicode_string", str),  # One of pydantic's URL types.
    ("tolist", _array),
    ("to_dict", lambda value: value.to_dict()),
]
