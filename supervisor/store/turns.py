"""The turns of sessions, with their inputs, and the outcomes of their questions and calls."""

from typing import Any

import msgspec

from remoor.actors.storage import LoadOutcome, Outcome, ReadTurns, TurnRow, Write
from remoor.protocol.traits import turn_key
from remoor.supervisor.store.sql import SLICE_ROWS, Sql, one_slice

MAX_KEPT = 100_000
"""How many turns a session keeps, and how many other outcomes."""

_encode = msgspec.msgpack.Encoder().encode
_decode_outcome = msgspec.msgpack.Decoder(Outcome).decode

_WITH_INPUTS = """
    FROM turns t LEFT JOIN inputs i ON i.session = t.session AND i.number = t.number
    WHERE t.session = ? AND t.number < ?"""
_OLD_TURNS = "FROM turns WHERE session = ? AND number <= ?"
_DELETE_OLD_OUTCOMES = """
    DELETE FROM outcomes WHERE session = ? AND number IN (
        SELECT number FROM outcomes WHERE session = ? AND number <= ? ORDER BY number LIMIT 2)"""
_MARK_REPLACED = """
    UPDATE turns SET replaced_at = ?
    WHERE session = ? AND last_seq BETWEEN ? AND ? AND number >= ? AND replaced_at IS NULL"""


def write(sql: Sql, writes: list[Write]) -> None:
    ended = [(w.id, turn) for w in writes for turn in w.turns]
    outcomes = [
        (w.id, key.encode(), number, _encode(outcome))
        for w in writes
        for key, (number, outcome) in w.outcomes.items()
    ]
    sql.insert("inputs", [(w.id, *input) for w in writes for input in w.inputs.items()])
    sql.insert("turns", [_columns(session, turn) for session, turn in ended])
    sql.insert("outcomes", outcomes)
    for w in writes:
        for replaced in w.replaced:
            sql.execute(_MARK_REPLACED, replaced.last_seq, w.id, *replaced)

    for session, turn in ended:
        if turn.number > MAX_KEPT:
            old = (session, turn.number - MAX_KEPT)
            of_old_turns = f"(session, number) IN (SELECT session, number {_OLD_TURNS})"
            sql.execute(f"DELETE FROM inputs WHERE {of_old_turns}", *old)
            sql.execute(f"DELETE {_OLD_TURNS}", *old)
    for session, _, number, _ in outcomes:
        if number > MAX_KEPT:
            sql.execute(_DELETE_OLD_OUTCOMES, session, session, number - MAX_KEPT)


def read(sql: Sql, query: ReadTurns) -> list[TurnRow]:
    newest = f"{_WITH_INPUTS} ORDER BY t.number DESC LIMIT ?"
    sizes = f"SELECT length(t.data) + coalesce(length(i.data), 0) {newest}"
    fitting = one_slice(sql.execute(sizes, query.id, query.before, min(query.limit, SLICE_ROWS)))
    rows = sql.execute(f"SELECT t.*, i.data {newest}", query.id, query.before, len(fitting))
    return [_turn(*row) for row in rows]


def open_inputs(sql: Sql, session: str, oldest: int) -> dict[int, bytes]:
    """The inputs of the turns that have not ended, the first of which has the number `oldest`."""
    ended = "SELECT 1 FROM turns WHERE session = i.session AND number = i.number"
    inputs = "SELECT number, data FROM inputs i WHERE session = ? AND number >= ?"
    return dict(sql.execute(f"{inputs} AND NOT EXISTS ({ended})", session, oldest))


def load_outcome(sql: Sql, query: LoadOutcome) -> Outcome | None:
    turn = query.key.removeprefix(turn_key(""))
    if turn != query.key:
        by_id = "SELECT * FROM turns WHERE session = ? AND id = ?"
        rows = sql.execute(by_id, query.id, turn.encode())
        return _turn(*rows[0]) if rows else None
    by_key = "SELECT data FROM outcomes WHERE session = ? AND name = ?"
    rows = sql.execute(by_key, query.id, query.key.encode())
    return _decode_outcome(rows[0][0]) if rows else None


def _columns(session: str, t: TurnRow) -> tuple[Any, ...]:
    seqs = (t.first_seq, t.started_seq, t.last_seq, t.replaced_at)
    user, times = t.user.encode() if t.user else None, (t.submitted, t.started, t.ended)
    return (session, t.number, t.id.encode(), t.digest, *seqs, user, *times, t.withdrawn, t.data)


def _turn(
    session: str,
    number: int,
    id: bytes,
    digest: bytes,
    first_seq: int,
    started_seq: int,
    last_seq: int,
    replaced_at: int | None,
    user: bytes | None,
    submitted: float | None,
    started: float | None,
    ended: float | None,
    withdrawn: bytes | None,
    data: bytes,
    input: bytes | None = None,
) -> TurnRow:
    turn = TurnRow(data, first_seq, number=number, id=id.decode(), digest=digest, input=input)
    turn.started_seq, turn.last_seq, turn.replaced_at = started_seq, last_seq, replaced_at
    turn.user = user.decode() if user else None
    turn.submitted, turn.started, turn.ended = submitted, started, ended
    turn.withdrawn = withdrawn
    return turn
