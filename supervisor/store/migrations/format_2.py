"""From format 1 to format 2.

The logs stay where they are, so the time taken depends on the numbers of sessions and of turns, and
not on the size of the logs. Format 1 had no rows for turns, but it kept their outcomes, each with
the seq of the turn's first event, and that event has the input.

Records are handled as plain dicts here, because `record.py` describes only the present format.
"""

from collections import Counter
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.msgpack import decode, encode

from remoor.supervisor.store.schema import SQLITE_TABLES, TABLES
from remoor.supervisor.store.sql import SLICE_ROWS, Sql, one_slice

Fields = dict[str, Any]

KEPT_TABLES = ("meta", "parts", "events", "outcomes", "names", "calls")
RENAMED_FIELDS = {
    "rested": "inactive_since",
    "reign": "takeover_count",
    "bar_time": "restarts_blocked_until",
    "remembered": "outcome_count",
    "reporters": "newest_requests",
    "heard": "last_signal_seq",
    "first": "first_seq",
    "started": "started_seq",
    "steers": "offered_to",
    "stopping": "stop_status",
    "why": "stop_reason",
}
DAMAGE = (msgspec.DecodeError, LookupError, TypeError, ValueError, AttributeError)
"""What a damaged row raises. It costs its own session, as it did before, and no other."""


def change_tables(sql: Sql, _: None) -> tuple[None, int]:
    statements = [
        "ALTER TABLE sessions RENAME TO old_sessions",
        "ALTER TABLE memos RENAME TO outcomes",
        "ALTER TABLE events RENAME COLUMN heard TO last_signal_seq",
        "ALTER TABLE names RENAME COLUMN stamp TO version",
        *(s for table, creating in TABLES.items() if table not in KEPT_TABLES for s in creating),
    ]
    if "tail" in sql.driver.own_tables:
        statements += SQLITE_TABLES["tail"]
    else:
        statements += ["DELETE FROM nodes", "ALTER TABLE nodes ADD COLUMN format INTEGER NOT NULL"]
    for statement in statements:
        sql.execute(statement)
    return None, 0


# Turns. They are numbered in the order in which they ended.

_OUTCOMES = f"""
    SELECT session, number, name, length(data) FROM outcomes WHERE (session, number) > (?, ?)
    ORDER BY session, number LIMIT {SLICE_ROWS}"""
_OUTCOME_DATA = """
    SELECT data FROM outcomes WHERE (session, number) > (?, ?) ORDER BY session, number LIMIT ?"""
_RUN_WITH = """
    SELECT wanted.column1, (
        SELECT {column} FROM events WHERE session = wanted.column2 AND last >= wanted.column3
        ORDER BY last LIMIT 1)
    FROM (VALUES {{rows}}) AS wanted"""


def list_turns(sql: Sql, place: list[Any] | None) -> tuple[list[Any] | None, int]:
    *after, count = place or ("", 0, 0)
    rows = one_slice(sql.execute(_OUTCOMES, *after))
    if not rows:
        return None, 0
    outcomes = [_outcome(data) for (data,) in sql.execute(_OUTCOME_DATA, *after, len(rows))]
    # A turn's input is in its `turn_started`, and also in its `turn_queued` if it had to wait.
    seqs = [o.get("started") or o.get("first", 0) if o.get("digest") else 0 for o in outcomes]
    wanted = [(n, row[0], seq) for n, (row, seq) in enumerate(zip(rows, seqs, strict=True)) if seq]
    fitting = one_slice(sorted(sql.for_rows(_RUN_WITH.format(column="length(entries)"), wanted)))
    if len(fitting) < len(wanted):
        rows, wanted = rows[: wanted[len(fitting)][0]], wanted[: len(fitting)]

    counts, turns, inputs = Counter({after[0]: count}), [], []
    for n, run in sorted(sql.for_rows(_RUN_WITH.format(column="entries"), wanted)):
        (session, _, name, _), outcome = rows[n], outcomes[n]
        counts[session] += 1
        place_in_log = (outcome.get(field, 0) for field in ("first", "started", "last"))
        turn = (session, counts[session], name.removeprefix(b"turn:"), outcome["digest"])
        turns.append((*turn, *place_in_log, *[None] * 6, outcome.get("data", b"")))
        if input := _input_in(run, seqs[n]):
            inputs.append((session, counts[session], input))
    sql.insert("turns", turns)
    sql.insert("inputs", inputs)
    sql.delete("outcomes", "session, name", [(session, rows[n][2]) for n, session, _ in wanted])
    session, number = rows[-1][:2]
    return [session, number, counts[session]], len(turns)


def _outcome(data: bytes) -> Fields:
    try:
        return decode(data, type=Fields)
    except DAMAGE:
        return {}


def _input_in(run: bytes | None, seq: int) -> bytes | None:
    """The input in the event `seq`, unless that has been trimmed or the turn never started."""
    try:
        (data,) = [entry[4] for entry in decode(run or b"") if entry[0] == seq]
        return bytes(decode(data, type=dict[str, Raw])["input"])
    except DAMAGE:
        return None


# Sessions.

_SESSION_SIZES = f"""
    SELECT length(record) + (SELECT coalesce(sum(length(data)), 0) FROM parts WHERE session = s.id)
    FROM old_sessions s WHERE (tenant, key) > (?, ?) ORDER BY tenant, key LIMIT {SLICE_ROWS}"""
_SESSIONS = """
    SELECT s.tenant, s.key, s.id, s.root, s.rested, s.record, coalesce(t.number, 0),
        coalesce(t.last_seq, 0), coalesce((SELECT max(last) FROM events WHERE session = s.id), 0)
    FROM old_sessions s LEFT JOIN turns t
        ON t.session = s.id AND t.number = (SELECT max(number) FROM turns WHERE session = s.id)
    WHERE (tenant, key) > (?, ?) ORDER BY tenant, key LIMIT ?"""


class NewRows(dict[str, list[tuple[Any, ...]]]):
    """The rows to be inserted, by table."""

    def add(self, table: str, *row: Any) -> None:
        self.setdefault(table, []).append(row)


def convert_sessions(sql: Sql, place: list[str] | None) -> tuple[list[str] | None, int]:
    after = [text.encode() for text in place or ("", "")]
    sizes = one_slice(sql.execute(_SESSION_SIZES, *after))
    if not sizes:
        sql.execute("DROP TABLE old_sessions")
        return None, 0
    rows = sql.execute(_SESSIONS, *after, len(sizes))
    ids, parts = [(row[2],) for row in rows], dict[str, dict[bytes, bytes]]()
    for id, name, data in sql.for_rows("SELECT * FROM parts WHERE session IN ({list})", ids):
        parts.setdefault(id, {})[name] = data
    sql.for_rows("DELETE FROM parts WHERE session IN ({list})", ids)
    sql.delete("old_sessions", "tenant, key", [row[:2] for row in rows])

    new = NewRows()
    for row in rows:
        for table, converted in _convert(row, parts.get(row[2], {})).items():
            new.setdefault(table, []).extend(converted)
    for table, converted in new.items():
        sql.insert(table, converted)
    return [text.decode() for text in rows[-1][:2]], len(rows)


def _convert(row: tuple[Any, ...], parts: dict[bytes, bytes]) -> NewRows:
    tenant, key, id, root, inactive_since, data, *history = row
    new = NewRows()
    try:
        record = _rename_fields(decode(data))
        _move_large_values(new, record, tenant, key)
        oldest_open_turn = _convert_turns(new, record, parts, *history)
        parent = record["lineage"][-1] if record.get("parent") else None
        # A row was also marked as active to have a notice read. Only orphans still need that.
        inactive_since = record.get("inactive_since") if not parent else inactive_since
        data, last_active = encode(record), record.get("last_active", 0)
        agent = record.get("agent_name", "default").encode()
    except DAMAGE:  # This includes the empty record of a session that had only claimed a name.
        new = NewRows(parts=[(id, *part) for part in parts.items()])
        parent, agent, last_active, oldest_open_turn = None, None, 0, None
    state = "active" if inactive_since is None else "hibernated"
    indexed = (parent, agent, state, inactive_since, None, last_active, oldest_open_turn)
    new.add("sessions", tenant, key, id, root, *indexed, data)
    return new


def _move_large_values(new: NewRows, record: Fields, tenant: bytes, key: bytes) -> None:
    id, questions = record["id"], record.get("questions", {})
    if (config := record.pop("config")) != encode({}):
        new.add("parts", id, b"config", config)
    if report := record.pop("report"):
        new.add("parts", id, b"report", encode(report))
    for question_id, answer in record.pop("answers").items():
        new.add("parts", id, f"answer:{question_id}".encode(), answer or b"")
    for question_id, q in questions.items():
        data = encode({"id": question_id, "value": Raw(q.pop("value")), "session": q["session"]})
        new.add("parts", id, f"question:{question_id}".encode(), data)
        q["asked"] = record["last_active"]  # The real time was not kept.
        if q["via"] is None:
            new.add("inbox", id, question_id.encode(), b"", tenant, key, q["asked"])
    asking = {q["via"] for q in questions.values()}
    record["children"] = {
        key: {"id": child["id"], "working": child["since"] is not None}
        for key, child in record["children"].items()
        if child["since"] is not None or key in asking
    }
    record["agent_holds"] = {n: hold["reason"] for n, hold in record["agent_holds"].items()}


def _convert_turns(
    new: NewRows, record: Fields, parts: dict[bytes, bytes], count: int, last_end: int, head: int
) -> int | None:
    """Number the turns that have not ended, and return the first one's number, if there is one."""
    id, current = record["id"], record.get("turn")
    turns = [*([current, *current["taken"]] if current else []), *record["queue"]]
    for turn in turns:
        count += 1
        _rename_fields(turn)["number"] = count
        new.add("inputs", id, count, parts[f"input:{turn['id']}".encode()])
    record["turn_count"] = count
    if record.get("agent"):
        _rename_fields(record["agent"])

    # Only the newest state was kept, so no turn can be rewound, but the session can be forked.
    versions = [0] if b"state" in parts else []
    if versions:
        new.add("states", id, 0, None, parts[b"state"])
    reach = head + 1 if current and current["started_seq"] else last_end
    record["states"] = {"versions": versions, "next_version": head, "reach": reach}
    return turns[0]["number"] if turns else None


def _rename_fields(fields: Fields) -> Fields:
    fields.pop("since", None)
    for name in RENAMED_FIELDS.keys() & fields.keys():
        fields[RENAMED_FIELDS[name]] = fields.pop(name)
    return fields


STAGES: list[tuple[str, Any]] = [
    ("tables", change_tables),
    ("turns", list_turns),
    ("sessions", convert_sessions),
]
