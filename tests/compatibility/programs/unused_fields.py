"""`python unused_fields.py FILE` prints the record fields that no session in a SQLite store uses.

Only the released version runs this, since it reads that version's internals.
"""

import sqlite3
import sys

import msgspec

from remoor.actors.session.state import Record, Turn


def unused(kind, values):
    blank = kind(*(None for field in msgspec.structs.fields(kind) if field.required))
    for name in kind.__struct_fields__:
        if all(getattr(value, name) == getattr(blank, name) for value in values):
            yield f"{kind.__name__}.{name}"


rows = sqlite3.connect(sys.argv[1]).execute("SELECT record FROM sessions")
records = [msgspec.msgpack.decode(data, type=Record) for (data,) in rows]
turns = [turn for record in records for turn in (record.turn, *record.queue) if turn]
print(*unused(Record, records), *unused(Turn, turns))
