"""A state is stored so that a save writes about what it changed, whatever the state's shape."""

import itertools
import random

import pytest

from remoor.actors import storage as q
from remoor.protocol.policy import KIB
from remoor.protocol.values import pack
from remoor.supervisor.store import chunking
from tests.store.rig import TENANT, Session


def noise(number):
    return random.Random(number).randbytes(512).hex()


def repetitive(number):
    return f"{number} " + "x" * 1000


SHAPES = {
    "a list that grows": lambda text, n: {"history": [text(i) for i in range(1000 + n)]},
    "a list that slides": lambda text, n: {"history": [text(i) for i in range(n, 1000 + n)]},
    "a list that grows at its start": lambda text, n: [text(i) for i in range(-n, 1000)],
    "a dict": lambda text, n: {i: text(i + 5000 * (i == n * 97)) for i in range(1000)},
    "one string": lambda text, n: {"text": "".join(map(text, range(1000 + n)))},
    "counters around a list": lambda text, n: [n**5, [text(i) for i in range(1000 + n)], n],
}


def rebuilt(data, previous):
    """The chunks of `data`, and how many of its bytes are in new ones."""
    pieces = list(chunking.cut(data, [memoryview(chunk) for chunk in previous]))
    chunks = [previous[piece] if isinstance(piece, int) else piece for piece in pieces]
    assert b"".join(chunks) == data
    assert all(chunking.MIN_CHUNK <= len(chunk) <= chunking.MAX_CHUNK for chunk in chunks[:-1])
    return chunks, sum(len(piece) for piece in pieces if isinstance(piece, bytes))


@pytest.mark.parametrize("text", [noise, repetitive, lambda _: "x" * 1000])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_small_change_to_a_large_state_makes_few_new_chunks(shape, text):
    text = {
        number: text(number) for number in range(-5, 6000) if number % 5000 < 1010 or number < 0
    }
    chunks, _ = rebuilt(pack(SHAPES[shape](text.get, 0)), [])
    for n in range(1, 5):
        chunks, new_bytes = rebuilt(pack(SHAPES[shape](text.get, n)), chunks)
        assert new_bytes < 32 * KIB


def test_any_edits_are_rebuilt_exactly_and_cost_in_proportion_to_their_size():
    chance = random.Random(1)
    data = chance.randbytes(400 * KIB)
    chunks, _ = rebuilt(data, [])
    for _ in range(200):
        changed = 0
        for _ in range(edits := chance.randint(1, 4)):
            at = chance.randint(0, len(data))
            removed, added = (chance.choice([0, 1, 100, 5000, 40_000]) for _ in "ab")
            data = data[:at] + chance.randbytes(added) + data[at + removed :]
            changed += added + removed
        chunks, new_bytes = rebuilt(data, chunks)
        assert new_bytes <= 3 * changed + edits * 20 * KIB


def test_the_search_in_a_state_that_has_changed_throughout_is_linear():
    class Searched(bytes):
        total = 0

        def find(self, chunk, start, end):
            Searched.total += min(end, len(self)) - start
            return super().find(chunk, start, end)

    old, _ = rebuilt(random.Random(1).randbytes(4096 * KIB), [])
    rebuilt(Searched(random.Random(2).randbytes(4096 * KIB)), old)
    assert 0 < Searched.total < 5 * 4096 * KIB


def test_every_kept_version_is_rebuilt_and_no_chunk_outlives_its_versions(store):
    session, chance, kept = Session("chat"), random.Random(2), {}
    store.commit(session.row())
    versions = itertools.count(1)
    for _ in range(25):
        writes = []
        for _ in range(chance.randint(1, 3)):  # Several saves may share a commit.
            version = max(kept) if kept and chance.random() < 0.3 else next(versions)
            at = chance.randint(0, len(session.state))
            kept[version] = state = chance.choice(
                [session.state[:at] + chance.randbytes(9000) + session.state[at + 50 :]] * 5
                + [b"small"]
            )
            dropped = [old for old in sorted(kept)[:-4] if kept.pop(old)]
            writes.append(session.save(version, state, dropped))
        store.commit(*writes)
        assert {v: store.ask(q.LoadState(TENANT, session.id, v + 1)) for v in kept} == kept
        assert store.load("chat").state == session.state
    store.commit(session.save(next(versions), b"small", drop=kept))
    assert (store.count("states"), store.count("chunks")) == (1, 0)


def test_a_save_that_is_committed_twice_damages_nothing(store):
    session = Session("chat")
    store.commit(session.row(), session.save(1, random.Random(1).randbytes(50_000)))
    again = session.save(2, b"shifted" * 1000 + session.state)
    store.commit(again)
    store.commit(again)
    assert store.load("chat").state == session.state


def test_a_missing_chunk_is_reported_and_not_given_to_an_agent(sqlite):
    session = Session("chat")
    sqlite.commit(session.row(), session.save(1, bytes(50_000)))
    sqlite.sql("DELETE FROM chunks WHERE number = 3")
    (answer,) = sqlite.slices(q.Load(TENANT, "chat"))
    assert "state is damaged" in answer.reason
