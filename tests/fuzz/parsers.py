"""The parsers that keep no state. Each check feeds one input, and says whether it was taken.

A check lets any error through but the documented one, and tests what was taken.
"""

import functools
import json
import math
import random
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import click
import msgspec

from remoor._cli import config, units
from remoor._link.curve import check_key
from remoor.protocol import address, client, cursor, link, peer, values, worker
from remoor.protocol.errors import RemoorError
from tests.fuzz.junk import PACKED, Junk, kinds_in

CODECS = {
    "from a client": client.FROM_CLIENT,
    "to a client": client.TO_CLIENT,
    "from a worker": worker.FROM_WORKER,
    "to a worker": worker.TO_WORKER,
    "between nodes": peer.PEER,
}
KINDS = [kind for module in (link, client, worker, peer) for kind in kinds_in(module, link.Message)]


def refusing(*codes):
    """Make a check that may raise `RemoorError`, with these codes only."""

    def decorate(check):
        @functools.wraps(check)
        def taken(*given):
            try:
                check(*given)
            except RemoorError as exc:
                if exc.code not in codes:
                    raise
                assert 0 < len(exc.message.encode()) < 4096, "the message cannot be sent on"
                return False
            return True

        return taken

    return decorate


@refusing("invalid", "too_large")
def frame(codec, data):
    messages = [m for m in codec.decode(data) if not isinstance(m, link.Unknown)]
    for status in (m for m in messages if isinstance(m, client.Status)):
        # A missing limit gets its default, such as 20, and seconds always decode as floats.
        status.policy = msgspec.convert(msgspec.to_builtins(status.policy), type(status.policy))
    again = msgspec.msgpack.encode(messages)
    assert msgspec.msgpack.encode(codec.decode(again)) == again


@refusing("invalid", "too_large")
def value(data):
    with suppress(RemoorError):
        values.merge(values.EMPTY, data)
    with suppress(RemoorError):
        values.unpack_run(data, 2)
    values.check(data, 4096)
    # What passes the supervisor's check is one value, so it cannot spill into its neighbours.
    assert list(_members(values.splice(a=data, b=None))) == ["a", "b"]
    again = values.pack(values.unpack(data))
    assert values.pack(values.unpack(again)) == again


_members = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode


@refusing("invalid")
def a_cursor(text):
    incarnation, seq = cursor.read(text)
    assert text.isascii() and text.isprintable() and 0 <= seq < 2**63
    assert cursor.read(cursor.write(incarnation, seq)) == (incarnation, seq)


@refusing("invalid")
def an_address(text):
    parsed = address.parse(text)
    assert address.parse(str(parsed)) == parsed and 0 <= parsed.port < 65536
    assert parsed.loopback in (False, True)


@refusing("invalid")
def key(text):
    assert len(check_key(text, "key")) == 40


def amount(parse, text):
    try:
        number = parse(text)
    except ValueError as wanted:
        assert "or never" in str(wanted), "the error does not say what is wanted"
        return False
    assert number is None or 0 <= number < math.inf
    return True


def variables(environ, file=None):
    try:
        config.misspelt_variables(environ)
        config.policy(config.resolve(file, environ, {}))
    except click.UsageError as error:
        assert error.message
        return False
    return True


def config_file(content):
    with tempfile.NamedTemporaryFile(suffix=".toml") as file:
        file.write(content)
        file.flush()
        return variables({}, file.name)


@functools.cache
def good_frames(codec):
    """Several of each message that the link carries, and one that a newer peer might send."""
    junk, frames = Junk(0), [msgspec.msgpack.encode([["newer", 1, {"a": [2]}], ["ping"]])]
    for kind in KINDS * 30:
        data = msgspec.msgpack.encode([junk.struct(kind, {"id": (1,), "handle": (2,)}.get)])
        with suppress(RemoorError):
            if len(data) < 600 and type(codec.decode(data)[0]) is kind:
                frames.append(data)
    return frames


def _frame(codec, junk):
    data = junk.pick(good_frames(codec))
    if junk.chance(0.8):
        return junk.spoil(data, PACKED)
    messages = msgspec.msgpack.decode(data)  # Still MessagePack, with one field of another type.
    messages[0][junk.randrange(len(messages[0]))] = junk.value()
    return msgspec.msgpack.encode(messages)


DURATIONS = ("20", "500ms", "1h30m", "1.5 d", ".5s", "never")
SIZES = ("4096", "64KiB", "1.5 GB", "16M", "1GiB 1B", "none")
WORDS = (*DURATIONS, *SIZES, "true", "per-session", "debug", "a:b", "~/file", "~nobody/file")
ADDRESSES = ("ipc:///run/a", "tcp://127.0.0.1:7400", "ws://[::1]:80/a", "wss://a.b/", "http://a")
TOML = (b"[", b"]", b"{a=", b'"""', b"\\u0000", b"\\ud800", b"\xff\xfe", b"=", b"\n", b"9" * 5000)


def _variables(junk):
    name = junk.pick(config.SETTINGS).variable
    return {junk.text(name) if junk.chance(0.02) else name: junk.text(*WORDS)}


def _config_file(junk):
    given = junk.pick((json.dumps(junk.text(*WORDS)), "1e999", "nan", "[1]", "1979-05-27", "0xff"))
    line = f"{junk.pick(config.SETTINGS).name} = {given}\n"
    content = line.encode(junk.pick(("utf-8", "utf-8", "utf-8-sig", "utf-16")))
    return junk.spoil(content, TOML) if junk.chance(0.6) else content


class Parser(NamedTuple):
    share: int
    """Its batches in each round."""
    make: Callable[[random.Random], object]
    check: Callable[[object], bool]


PARSERS = {
    **{
        f"frames {name}": Parser(
            8, functools.partial(_frame, codec), functools.partial(frame, codec)
        )
        for name, codec in CODECS.items()
    },
    "values": Parser(12, lambda j: j.spoil(j.packed(), PACKED), value),
    "cursors": Parser(6, lambda j: j.text("0123456789abcdef.42"), a_cursor),
    "addresses": Parser(8, lambda j: j.text(*ADDRESSES), an_address),
    "keys": Parser(2, lambda j: j.text("0123456789" * 4, "%nSc0" * 8), key),
    "durations": Parser(
        6, lambda j: j.text(*DURATIONS), functools.partial(amount, units.parse_duration)
    ),
    "sizes": Parser(6, lambda j: j.text(*SIZES), functools.partial(amount, units.parse_size)),
    "counts": Parser(
        3, lambda j: j.text("64", "2.0"), functools.partial(amount, units.parse_count)
    ),
    "variables": Parser(3, _variables, variables),
    "config files": Parser(2, _config_file, config_file),
}
