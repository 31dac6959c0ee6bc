"""The versions of the agents' states. Large ones share the chunks that they have in common."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from remoor.actors.storage import Write
from remoor.supervisor.store import chunking
from remoor.supervisor.store.sql import Sql

MAX_WHOLE_BYTES = 2 * chunking.MAX_CHUNK
"""A state up to this size is stored whole, which takes fewer pages than its chunks would."""

_UPSERT = """
    INSERT INTO states VALUES {rows} ON CONFLICT (session, version)
    DO UPDATE SET layout = excluded.layout, data = excluded.data"""


class Layout(Struct, array_like=True):
    """The chunks that make up a large state, in order. This is a stored format."""

    checksum: int
    numbers: list[int] = []
    lengths: list[int] = []


_encode = msgspec.msgpack.Encoder().encode
decode_layout = msgspec.msgpack.Decoder(Layout).decode


def write(sql: Sql, writes: list[Write]) -> None:
    writes = [w for w in writes if w.states]
    layouts: defaultdict[str, dict[int, Layout]] = defaultdict(dict)
    stored = "SELECT session, version, layout FROM states WHERE layout IS NOT NULL AND session IN"
    for session, version, layout in sql.for_rows(f"{stored} ({{list}})", [(w.id,) for w in writes]):
        layouts[session][version] = decode_layout(layout)

    saved: list[tuple[str, int, bytes | None, bytes]] = []
    dropped = []
    for w in writes:
        chunked = _write_chunks(sql, w, layouts[w.id])
        for version, data in w.states.items():
            if data is None:
                dropped.append((w.id, version))
            elif version in chunked:
                saved.append((w.id, version, _encode(chunked[version]), b""))
            else:
                saved.append((w.id, version, None, data))
    sql.delete("states", "session, version", dropped)
    sql.for_rows(_UPSERT, saved)


def read(sql: Sql, session: str, before: int) -> bytes | None:
    """The newest state with a version below `before`. Raises `ValueError` if it is damaged."""
    newest = "WHERE session = ? AND version < ? ORDER BY version DESC LIMIT 1"
    rows = sql.execute(f"SELECT layout, data FROM states {newest}", session, before)
    if not rows or rows[0][0] is None:
        return rows[0][1] if rows else None
    layout = decode_layout(rows[0][0])
    wanted = "SELECT number, data FROM chunks WHERE session = ? AND number IN ({list})"
    chunks = dict(sql.for_rows(wanted, [(number,) for number in layout.numbers], session))
    data = b"".join(chunks.get(number, b"") for number in layout.numbers)
    if zlib.crc32(data) != layout.checksum:
        raise ValueError("the agent's stored state is damaged")
    return data


def chunks_in(layouts: Iterable[Layout]) -> set[int]:
    return set().union(*(layout.numbers for layout in layouts))


def _write_chunks(sql: Sql, w: Write, before: dict[int, Layout]) -> dict[int, Layout]:
    """Add the chunks that a write's states need, and delete those that no state needs any more.

    `before` has the layouts of the session's large states. Returns those that it has now.
    """
    after = {version: layout for version, layout in before.items() if version not in w.states}
    in_use = chunks_in(before.values())
    new_numbers = itertools.count(max(in_use, default=0) + 1)
    previous, previous_layout = w.previous_state, before[max(before)] if before else None
    for version, data in sorted(w.states.items()):
        if data is None or len(data) <= MAX_WHOLE_BYTES:
            continue
        layout, new_chunks = _lay_out(data, _chunks_of(previous, previous_layout), new_numbers)
        sql.insert("chunks", [(w.id, *chunk) for chunk in new_chunks])
        previous, previous_layout = data, after.setdefault(version, layout)
    unused = in_use - chunks_in(after.values())
    sql.delete("chunks", "session, number", [(w.id, number) for number in sorted(unused)])
    return after


def _chunks_of(data: bytes | None, layout: Layout | None) -> list[tuple[int, memoryview]]:
    """The numbers and contents of a state's chunks, or none if `layout` is another state's."""
    if data is None or layout is None or zlib.crc32(data) != layout.checksum:
        return []
    view, offsets = memoryview(data), itertools.accumulate(layout.lengths, initial=0)
    pieces = (view[start:end] for start, end in itertools.pairwise(offsets))
    return list(zip(layout.numbers, pieces, strict=True))


def _lay_out(
    data: bytes, old: list[tuple[int, memoryview]], new_numbers: Iterator[int]
) -> tuple[Layout, list[tuple[int, bytes]]]:
    """Return the layout of `data`, and the numbers and contents of its chunks that are new."""
    layout, new = Layout(zlib.crc32(data)), []
    for piece in chunking.cut(data, [chunk for _, chunk in old]):
        if isinstance(piece, bytes):
            new.append((next(new_numbers), piece))
        number, chunk = old[piece] if isinstance(piece, int) else new[-1]
        layout.numbers.append(number)
        layout.lengths.append(len(chunk))
    return layout, new
