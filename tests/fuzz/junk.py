"""Makers of input that is nearly right. Pure noise seldom gets past a parser's first check."""

import dataclasses
import functools
import math
import random
import types
import typing
from collections.abc import Sequence

import msgspec

NUMBERS = (0, 1, -1, 2, 127, 256, 2**31, 2**32, 2**53, 2**53 + 1, 2**63, 2**64 - 1, -(2**63))
FLOATS = (0.0, -0.0, 1e-320, 0.5, 3.0, 1e308, math.inf, -math.inf, math.nan)
CHARACTERS = "\0\n\r\t\x1b\x7f\x85 .:/\\@#?%*[]{}-+_=,'\"0179eéß²٣\u2028\ufeff\ud800\udcff😀"
PACKED = (
    *(b"\xc0", b"\xc1", b"\x80", b"\x90", b"\xa1\xff", b"\x81\x90\x01", b"\x81\x80\x01"),
    # Lengths that promise gigabytes: an array, a map, text, bytes and an extension.
    *(bytes([kind]) + b"\xff" * 4 for kind in (0xDD, 0xDF, 0xDB, 0xC6, 0xC9)),
    *(b"\xdd\x3f\xff\xff\xff", b"\xdc\xff\xff" * 40),
    # Timestamps that no datetime can hold.
    *(b"\xd7\xff" + b"\xff" * 8, b"\xc7\x0c\xff" + bytes(4) + b"\x7f" * 8, b"\xd4\xff\x00"),
    *(b"\x91" * 129, b"\x81\x00" * 200, b"\x91" * 3000),
)
JSON = (
    *(b"[", b"]", b"{", b"}", b'"', b",", b":", b"\\", b"\\ud800", b"\\u0000", b"\xff", b"-"),
    *(b"null", b"NaN", b"1e999", b"9" * 30, b"9" * 5000, b"[" * 200, b'{"a":' * 3000),
)


class Junk(random.Random):
    def pick(self, choices):
        return choices[int(self.random() * len(choices))]

    def chance(self, probability):
        return self.random() < probability

    def times(self, most):
        return range(int(self.random() * (most + 1)))

    def spoil(self, good, pieces):
        """Cut, overwrite, insert or repeat, one to three times. For text and bytes alike."""
        for _ in range(self.pick((1, 1, 2, 3))):
            start = int(self.random() * (len(good) + 1))
            end = start + self.pick((0, 0, 1, 1, 2, 5, len(good)))
            how = self.random()
            if how < 0.2:
                middle = good[:0]
            elif how < 0.3:
                middle = good[start:end][:32] * self.pick((2, 70, 300))
            elif how < 0.6 and isinstance(good, bytes):
                middle = self.randbytes(self.pick((1, 1, 1, 4)))
            else:
                middle = self.pick(pieces)
            good = good[:start] + middle + good[end:]
        return good

    def text(self, *examples):
        return self.spoil(self.pick(examples), CHARACTERS)

    def unicode(self, *examples):
        """Text that UTF-8 can carry."""
        return self.text(*examples).encode(errors="replace").decode()

    def value(self, depth=2):
        how = self.random()
        if depth and how < 0.2:
            return [self.value(depth - 1) for _ in self.times(3)]
        if depth and how < 0.4:
            return {self.pick(("a", "b", "", 1)): self.value(depth - 1) for _ in self.times(3)}
        return self.pick(self.pick((NUMBERS, FLOATS, (None, True, "", "a", "é" * 300, b"\xff"))))

    def packed(self):
        """A value as MessagePack, spoilt one time in three."""
        data = msgspec.msgpack.encode(self.value())
        return self.spoil(data, PACKED) if self.chance(1 / 3) else data

    def struct(self, kind, hint=lambda name: None):
        """Any message, from its declared fields. `hint` may offer choices for a field, by name."""
        return kind(*(self._field(shape, name, hint) for name, shape in _fields(kind)))

    def _field(self, shape, name, hint):
        if (choices := hint(name)) and self.chance(0.97):
            return self.pick(choices)
        origin, parts = _parts(shape)
        if origin is typing.Literal:
            return self.pick(parts)
        if origin in (typing.Union, types.UnionType):
            return self._field(self.pick(parts), name, hint)
        if origin in (list, tuple, Sequence):
            return [self._field(parts[0], name, hint) for _ in self.times(2)]
        if origin is dict:
            keys = [self._field(parts[0], f"{name} key", hint) for _ in self.times(2)]
            return {key: self._field(parts[1], f"{name} value", hint) for key in keys}
        if shape is bytes:
            return self.packed()
        if shape is str:
            return self.unicode("a", "a.0", "word")
        if shape in _SCALARS:
            return self.pick(_SCALARS[shape])
        if shape is typing.Any:
            return self.value()
        if typing.is_typeddict(shape) or dataclasses.is_dataclass(shape):
            members = list(typing.get_type_hints(shape).items())
            if dataclasses.is_dataclass(shape):  # Only the first of its fields has no default.
                members = [members[0], *(self.pick(members) for _ in self.times(2))]
            return {name: self._field(member, name, hint) for name, member in members}
        return self.struct(shape, hint)


_SCALARS = {int: NUMBERS, float: FLOATS, bool: (False, True), type(None): (None,)}


@functools.cache
def _fields(kind):
    shapes = typing.get_type_hints(kind)
    return [(name, shapes[name]) for name in kind.__struct_fields__]


@functools.cache
def _parts(shape):
    return typing.get_origin(shape), typing.get_args(shape)


def kinds_in(module, base):
    """The messages that a module declares, so that a new one cannot be forgotten."""
    found = [kind for kind in vars(module).values() if isinstance(kind, type)]
    return [kind for kind in found if issubclass(kind, base) and not kind.__subclasses__()]
