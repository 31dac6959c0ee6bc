"""The stored form of a state. The property tests are seeded, so they never flake."""

import collections
import os
import subprocess
import sys
import tracemalloc
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from hypothesis import given
from hypothesis import strategies as st
from msgspec.msgpack import Ext

from remoor._worker import state_encoding
from remoor._worker.state_encoding import decode
from remoor.protocol.values import pack, unpack
from tests.fuzz.test_properties import SCALARS, TEXT, VALUES, quick
from tests.support.checks import raises

PARIS = ZoneInfo("Europe/Paris")
ZONES = st.sampled_from(
    [None, UTC, PARIS, timezone(timedelta(hours=-3), "BRT"), timezone(timedelta(microseconds=1))]
)
KEPT_SCALARS = st.one_of(
    SCALARS,
    st.floats(allow_nan=False),
    st.datetimes(timezones=ZONES),
    st.times(timezones=ZONES),
    st.dates(),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.uuids(),
)
KEYS = st.recursive(
    KEPT_SCALARS,
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.frozensets(inner, max_size=3),
    max_leaves=3,
)
MEMBERS = st.recursive(
    KEYS | st.sets(KEYS, max_size=4),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=5,
)
STATES = st.dictionaries(TEXT, MEMBERS, min_size=1, max_size=3)

SAMPLE = {
    "set": {"b", "a", ("c", 1), frozenset({"d", "e"})},
    (1, ("key",)): (1, [2]),
    date(2024, 5, 6): time(7, 8, tzinfo=PARIS),
    "second 2:30": datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=PARIS),
    "others": [datetime(2024, 5, 6), timedelta(-1, 2, 3), Decimal("1.10"), UUID(int=7)],
}


def encode(state):
    return state_encoding.encode(state, "state", 2**24)


def exactly(value):
    """Equal only for values with the same types, zones, precision and order of keys."""
    if type(value) in (set, frozenset):
        return type(value), sorted(repr(exactly(member)) for member in value)
    if type(value) in (list, tuple):
        return type(value), [exactly(item) for item in value]
    return (dict, exactly(list(value.items()))) if type(value) is dict else repr(value)


@quick
@given(STATES)
def test_a_state_comes_back_with_its_types_and_encodes_to_the_same_bytes_again(state):
    data, changes = encode(state)
    assert exactly(decode(data)) == exactly(state)
    assert encode(decode(data)) == (data, {})
    assert changes == {}


@quick
@given(st.dictionaries(TEXT, VALUES))
def test_a_plain_state_is_plain_messagepack(state):
    assert encode(state) == (msgspec.msgpack.encode(state), {})


@quick
@given(st.dictionaries(TEXT, VALUES | KEYS.filter(lambda key: "datetime(" not in repr(key))))
def test_a_state_that_was_stored_without_types_reads_as_it_did(state):
    state |= {(1, (2,)): datetime(2024, 5, 6, tzinfo=PARIS), "naive": datetime(2024, 5, 6)}
    stored = msgspec.msgpack.encode(state)
    assert exactly(decode(stored)) == exactly(msgspec.msgpack.decode(stored))
    assert encode(decode(stored))[0] == stored


def test_an_agents_own_extensions_stay_extensions():
    state = {"own": [Ext(code, b"\x92\xa3set\x90") for code in range(128)]}
    assert decode(msgspec.msgpack.encode(state)) == decode(encode(state)[0]) == state


def test_the_stored_bytes_of_each_type_never_change():
    stored = bytes.fromhex((Path(__file__).parent / "state.hex").read_text())
    assert exactly(decode(stored)) == exactly(SAMPLE)
    assert encode(SAMPLE)[0] == stored


def test_a_state_has_the_same_bytes_in_a_process_with_another_order_of_sets():
    program = """
import sys
from remoor._worker.state_encoding import decode, encode
sys.stdout.buffer.write(encode(decode(sys.stdin.buffer.read()), "state", 2**24)[0])
"""
    data, _ = encode({"words": {f"word {n}" for n in range(50)}, **SAMPLE})
    for seed in ("1", "2"):
        env = os.environ | {"PYTHONHASHSEED": seed}
        assert subprocess.check_output([sys.executable, "-c", program], input=data, env=env) == data


def test_a_zone_that_this_machine_lacks_keeps_its_instant():
    moment = datetime(2024, 5, 6, 12, tzinfo=PARIS)
    loaded = decode(encode({"at": moment})[0].replace(b"Paris", b"Nopes"))["at"]
    assert (loaded, loaded.hour, loaded.tzname()) == (moment, 12, "Europe/Nopes")


def test_each_type_that_changes_is_named_once_for_its_key_and_its_members_keep_theirs():
    class Plus2(tzinfo):
        def utcoffset(self, _):
            return timedelta(hours=2)

    class Record(msgspec.Struct, frozen=True):
        n: int

    data, changes = encode(
        {
            "groups": collections.defaultdict(set, a={1}),
            "files": [Path("a"), {Path("b"): 1}],
            "at": datetime(2024, 5, 6, tzinfo=Plus2()),
            "records": {Record(1)},
        }
    )
    assert list(changes.values()) == [
        "state['groups']: collections.defaultdict becomes dict",
        "state['files'][0]: pathlib.PosixPath becomes str",
        "state['at']: tests.Plus2 becomes datetime.timezone",
        "state['records'][0]: tests.Record becomes dict",
        "state['records']: set becomes list",
    ]
    assert decode(data) == {
        "groups": {"a": {1}},
        "files": ["a", {"b": 1}],
        "at": datetime(2024, 5, 5, 22, tzinfo=UTC),
        "records": [{"n": 1}],
    }
    assert encode(decode(data)) == (data, {})


def test_an_object_is_noticed_at_every_position_of_a_long_plain_history():
    class Text(str):
        pass

    for odd in ({"role": Text("a")}, {Text("role"): "a"}, {"parts": [[Text("a")]]}):
        for position in (0, 300, 600):
            history = [{"role": "user", "parts": [n]} for n in range(600)]
            history.insert(position, odd)
            [change] = encode({"history": history})[1].values()
            assert change.startswith(f"state['history'][{position}]")


def test_a_large_state_that_contains_itself_is_refused_in_little_memory():
    state = {"text": "x" * 2**20}
    state["children"] = [{"parent": state} for _ in range(1000)]
    tracemalloc.start()
    try:
        with raises("too_large", match=r"state\['children'\]\[0\]\['parent'\] contains itself"):
            encode(state)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_tuples_nest_as_deeply_as_lists():
    value = 0
    for _ in range(127):
        value = (value,)
    assert decode(encode({"a": value})[0]) == {"a": value}
    with raises("too_large", match="128 levels"):
        encode({"a": (value,)})


def test_a_state_given_as_a_value_is_plain_messagepack_for_any_client():
    assert unpack(pack(decode(encode({"a": {(1, Decimal(2))}})[0]))) == {"a": [[1, "2"]]}


@quick
@given(st.data())
def test_damaged_bytes_are_decoded_or_refused(draw):
    data = bytearray(encode(SAMPLE)[0])
    data[draw.draw(st.integers(0, len(data) - 1))] = draw.draw(st.integers(0, 255))
    try:
        decode(bytes(data))
    except Exception as exc:
        assert exc.code == "invalid"
