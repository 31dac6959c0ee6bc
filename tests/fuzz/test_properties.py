"""What is written reads back, and anything else is taken or refused. Seeded, so they never flake.

Durations, sizes and config have theirs in tests/cli, and addresses in tests/transport.
"""

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from remoor.protocol import client as c
from remoor.protocol import cursor, values
from remoor.protocol.link import Ping, Unknown
from tests.fuzz import parsers
from tests.fuzz.junk import PACKED
from tests.support.checks import raises

quick = settings(
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
TEXT = st.text("aé\0😀", max_size=3)
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | TEXT | st.binary()
VALUES = st.recursive(
    SCALARS | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=6,
)
DICTS = st.dictionaries(TEXT, SCALARS, max_size=3)
NOISE = st.lists(st.binary(max_size=4) | st.sampled_from(PACKED), max_size=4).map(b"".join)


@quick
@given(st.lists(VALUES, max_size=3))
def test_values_read_back_alone_and_as_a_run(run):
    packed = [values.pack(value) for value in run]
    assert [values.unpack(data) for data in packed] == run
    assert values.unpack_run(b"".join(packed), len(run)) == run


@quick
@given(VALUES, st.binary(min_size=1), st.data())
def test_only_exactly_one_value_passes_the_check(value, more, data):
    packed = values.pack(value)
    values.check(packed, len(packed))
    for wrong in (packed + more, packed[: data.draw(st.integers(0, len(packed) - 1))]):
        with raises("invalid"):
            values.check(wrong, 2**20)


@quick
@given(DICTS, DICTS)
def test_packed_dicts_merge_as_dicts_do(base, changes):
    assert values.unpack(values.merge(values.pack(base), values.pack(changes))) == base | changes


@quick
@given(st.integers(0, 2**64 - 1), st.integers(0, 2**53))
def test_a_cursor_reads_back(number, seq):
    assert cursor.read(cursor.write(f"{number:016x}", seq)) == (f"{number:016x}", seq)


@quick
@given(st.integers(0, 2**53), st.lists(VALUES, max_size=2))
def test_a_newer_peers_fields_and_messages_cost_a_frame_nothing(id, more):
    frame = msgspec.msgpack.encode([["close", id, False, 1, *more], ["newer", id, *more], ["ping"]])
    assert c.FROM_CLIENT.decode(frame) == [c.Close(id, False, 1), Unknown("newer", id), Ping()]


@pytest.mark.parametrize("link", parsers.CODECS)
@quick
@given(st.integers(0, 10_000), st.integers(0, 30), NOISE)
def test_a_frame_with_noise_in_it_is_taken_or_refused(link, which, where, noise):
    frames = parsers.good_frames(codec := parsers.CODECS[link])
    good = frames[which % len(frames)]
    assert parsers.frame(codec, good)
    parsers.frame(codec, good[:where] + noise + good[where:])
    assert not parsers.frame(codec, good[:-1])
