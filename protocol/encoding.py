"""Turning a user's value into MessagePack, or saying which part of it is at fault.

Most values are plain already, and msgspec encodes them as they are. Any other value is first
copied by an `Encoder`, which converts each object that it meets and knows where in the value it is.
"""

import gc
import reprlib
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from remoor.protocol.conversion import Unsupported, minimum_bytes, simplify, type_name
from remoor.protocol.errors import RemoorError

MAX_NESTING = 128

SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
STANDARD_SCALARS = frozenset({datetime, date, time, timedelta, Decimal, UUID})
"""The scalars of the standard library that msgspec encodes, although they are not plain."""

_PLAIN = SCALARS | {list, dict}
_BUILT_IN = _PLAIN | STANDARD_SCALARS | {tuple, set, frozenset, msgspec.msgpack.Ext}
_MAX_CONVERSIONS = 8
_LONG_CONTAINER = 32
_WIDE_LEVEL = 256

_encode = msgspec.msgpack.Encoder().encode
_show = reprlib.Repr()
_show.maxstring = _show.maxother = 80


def encode_plain(value: Any, max_nesting: int = MAX_NESTING) -> bytes | None:
    """Encode a value that needs no converting and has no fault. Return None for any other."""
    # The types are checked first. msgspec accepts some objects that it then changes or cannot
    # decode, and it writes a value that contains itself hundreds of times before it gives up.
    if not is_plain(value, max_nesting):
        return None
    try:
        return _encode(value)
    except (OverflowError, UnicodeError):
        return None


def is_plain(value: Any, max_nesting: int = MAX_NESTING) -> bool:
    """Whether a value has only the exact plain types, and nests no deeper than it may.

    The check goes level by level. `gc.get_referents` gives the members of all the lists and dicts
    of a level, and their keys unless these are all `str`, much faster than a loop in Python would.
    """
    level = [value]
    seen: set[int] = set()
    while level:
        if not (_PLAIN if max_nesting else SCALARS).issuperset(map(type, level)):
            return False
        if len(level) > _WIDE_LEVEL:
            # A container that comes twice may contain itself, and each level would then be wider.
            # The `Encoder` tells such a container from one that is only shared.
            containers = list(map(id, filter(gc.is_tracked, level)))
            expected = len(seen) + len(containers)
            seen.update(containers)
            if len(seen) < expected:
                return False
        level = gc.get_referents(*level)
        max_nesting -= 1
    return True


class Encoder:
    """Encodes one value. `name` is what errors call it, and `limit` is the most bytes it may take.

    A subclass can treat the types that are not plain in its own way, through the public methods.
    """

    def __init__(self, name: str, limit: int) -> None:
        self._name = name
        self._limit = limit
        self._array_bytes = 0
        self._containers: set[int] = set()
        self.path: list[Any] = []
        """The keys and indexes that lead to the member which is being copied."""

    def encode(self, value: Any) -> bytes:
        """Raises `invalid` or `too_large`. The caller checks the size of the result."""
        try:
            return self.write(self.copy(value))
        except RecursionError:  # The caller's stack was nearly full.
            raise self._too_deep() from None

    def write(self, copied: Any) -> bytes:
        return _encode(copied)

    def copy(self, value: Any) -> Any:
        """Give the value in a form that `write` accepts."""
        kind = type(value)
        if (kind is str and value.isascii()) or kind is float or kind is bytes or value is None:
            return value
        original = value
        if kind not in _BUILT_IN:
            value = self.convert(value)
            kind = type(value)
        if kind not in (list, dict, tuple, set, frozenset):
            return self.copy_scalar(value)
        if id(original) in self._containers:
            raise self.error("contains itself", "too_large")
        if len(self.path) >= MAX_NESTING:
            raise self._too_deep()
        if len(value) > _LONG_CONTAINER and encode_plain(value, MAX_NESTING - len(self.path)):
            return value
        self._containers.add(id(original))
        copied: Any
        if kind is dict:
            copied = self._copy_dict(value)
        elif kind is list:
            copied = self.copy_items(value)
        else:
            copied = self.copy_tuple(value) if kind is tuple else self.copy_set(value)
        self._containers.remove(id(original))
        return copied

    def convert(self, value: Any) -> Any:
        """Convert an object until it is of a built-in type: an enum's value may be a path."""
        kind = type(value)
        try:
            for _ in range(_MAX_CONVERSIONS):
                self._array_bytes += minimum_bytes(value)
                if self._array_bytes > self._limit:
                    break
                value = simplify(value)
                if type(value) in _BUILT_IN:
                    return value
            else:
                raise Unsupported(f"is of type {type_name(kind)}, which converts only to objects")
        except Unsupported as reason:
            raise self.error(str(reason)) from None
        except Exception as exc:
            problem = f"is of type {type_name(kind)}, and converting it raised {_describe(exc)}"
            raise self.error(problem) from exc
        raise self.error(f"is over max_message_bytes ({self._limit}); split it", "too_large")

    def copy_scalar(self, value: Any) -> Any:
        try:
            _encode(value)
        except UnicodeError:
            raise self.error("is a str with a lone surrogate, which cannot be encoded") from None
        except Exception as exc:
            if type(value) is int:
                raise self.error(
                    "is an int of more than 64 bits, which cannot be encoded"
                ) from None
            raise self.error(f"cannot be encoded: {_describe(exc)}") from None
        return value

    def copy_items(self, items: Iterable[Any]) -> list[Any]:
        copied = []
        for index, item in enumerate(items):
            self.path.append(index)
            copied.append(self.copy(item))
            self.path.pop()
        return copied

    def copy_tuple(self, value: tuple[Any, ...]) -> Any:
        return tuple(self.copy_items(value))

    def copy_set(self, value: set[Any] | frozenset[Any]) -> Any:
        return tuple(self.copy_items(list(value)))

    def copy_key(self, key: Any) -> Any:
        return self.copy(key)

    def place(self) -> str:
        """Where the member that is being copied is, such as `value['rows'][3]`."""
        steps = [f"[{show_key(key)}]" for key in self.path]
        return self._name + "".join(steps if len(steps) <= 12 else [*steps[:8], "...", *steps[-3:]])

    def error(self, problem: str, code: str = "invalid") -> RemoorError:
        message = f"{self.place()} {problem}"
        return RemoorError(code, message.encode(errors="backslashreplace").decode())

    def _copy_dict(self, value: dict[Any, Any]) -> dict[Any, Any]:
        copied: dict[Any, Any] = {}
        for key, member in list(value.items()):  # Another thread may be changing the dict.
            self.path.append(key)
            if type(key) is not str or not key.isascii():
                key = self._checked_key(key)
            if key in copied:
                raise self.error("has a key that becomes the same as another; rename one")
            copied[key] = self.copy(member)
            self.path.pop()
        return copied

    def _checked_key(self, key: Any) -> Any:
        depth = len(self.path)
        try:
            copied = self.copy_key(key)
            hash(copied)
        except (RemoorError, TypeError):
            del self.path[depth:]
            problem = f"has a key of type {type_name(type(key))} that cannot be encoded as a key"
            raise self.error(f"{problem}; use text, a number or a tuple of them") from None
        return copied

    def _too_deep(self) -> RemoorError:
        return self.error(f"nests deeper than {MAX_NESTING} levels; flatten it", "too_large")


def show_key(key: Any) -> str:
    """A dict's key for a message: short, and on one line."""
    if type(key) is int and key.bit_length() > 64:
        return "..."  # Python refuses to print a very long one.
    return " ".join(_show.repr(key).splitlines())


def _describe(exc: Exception) -> str:
    return f"{type(exc).__name__}: {exc!s:.300}"
