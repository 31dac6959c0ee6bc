"""The tables. Their names and their columns' names are part of the stored format.

Users' text is kept as UTF-8 bytes, so that both databases accept any text and sort it alike. A
column called `session` holds an incarnation, and times are Unix times. Large values come last in a
row, so that SQLite need not read them to get at the other columns.
"""

FORMAT = 2
"""A change that an older version would misread needs a new number, and a migration."""

MAX_VALUE_BYTES = 900 * 1024**2
"""Both databases refuse a row of about 1 GB, so no larger value may be accepted."""

TABLES: dict[str, tuple[str, ...]] = {
    "meta": ("CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",),
    # The columns are those of `storage.Row`. A session that has claimed a name but has not been
    # written yet has an active row with an empty `id` and `record`, so that recovery finds the
    # claim and removes it.
    "sessions": (
        """CREATE TABLE sessions (
            tenant BLOB NOT NULL, key BLOB NOT NULL, id TEXT NOT NULL, root BLOB NOT NULL,
            parent TEXT, agent BLOB, state TEXT NOT NULL, inactive_since DOUBLE PRECISION,
            wake_at DOUBLE PRECISION, last_active DOUBLE PRECISION, oldest_open_turn BIGINT,
            record BLOB NOT NULL, PRIMARY KEY (tenant, key))""",
        "CREATE INDEX sessions_by_id ON sessions (id)",
        "CREATE INDEX sessions_by_activity ON sessions (tenant, last_active, key)",
        """CREATE INDEX sessions_by_state ON sessions (state, tenant, key, agent)
            WHERE state <> 'hibernated'""",
        "CREATE INDEX sessions_by_parent ON sessions (parent, key) WHERE parent IS NOT NULL",
        """CREATE INDEX sessions_by_inactivity ON sessions (inactive_since)
            WHERE inactive_since IS NOT NULL""",
        """CREATE INDEX sessions_by_wake_up ON sessions (wake_at, tenant, key)
            WHERE wake_at IS NOT NULL""",
    ),
    # Large values that rarely change: the config, the report, open questions, answers that the
    # agent has yet to confirm, and schedules.
    "parts": (
        """CREATE TABLE parts (
            session TEXT NOT NULL, name BLOB NOT NULL, data BLOB NOT NULL,
            PRIMARY KEY (session, name))""",
    ),
    # A row is a run of one session's events: a MessagePack list of `Entry`. `last` is the seq of
    # its last event, `size` is the log's weight up to there, and `last_signal_seq` is the number
    # of the last signal from the agent that it covers.
    "events": (
        """CREATE TABLE events (
            session TEXT NOT NULL, last BIGINT NOT NULL, size BIGINT NOT NULL,
            last_signal_seq BIGINT NOT NULL, entries BLOB NOT NULL, PRIMARY KEY (session, last))""",
    ),
    # The input of each turn, which is written when the turn is accepted.
    "inputs": (
        """CREATE TABLE inputs (
            session TEXT NOT NULL, number BIGINT NOT NULL, data BLOB NOT NULL,
            PRIMARY KEY (session, number))""",
    ),
    # The rest of each turn, which is written when it ends. See `storage.TurnRow`.
    "turns": (
        """CREATE TABLE turns (
            session TEXT NOT NULL, number BIGINT NOT NULL, id BLOB NOT NULL, digest BLOB NOT NULL,
            first_seq BIGINT NOT NULL, started_seq BIGINT NOT NULL, last_seq BIGINT NOT NULL,
            replaced_at BIGINT, user_name BLOB, submitted DOUBLE PRECISION,
            started DOUBLE PRECISION, ended DOUBLE PRECISION, withdrawn BLOB, data BLOB NOT NULL,
            PRIMARY KEY (session, number))""",
        "CREATE INDEX turns_by_id ON turns (session, id)",
    ),
    # The versions of the agent's state. A small one is in `data`. A large one has an empty `data`,
    # and a `layout` that lists its chunks, most of which it shares with other versions.
    "states": (
        """CREATE TABLE states (
            session TEXT NOT NULL, version BIGINT NOT NULL, layout BLOB, data BLOB NOT NULL,
            PRIMARY KEY (session, version))""",
    ),
    "chunks": (
        """CREATE TABLE chunks (
            session TEXT NOT NULL, number BIGINT NOT NULL, data BLOB NOT NULL,
            PRIMARY KEY (session, number))""",
    ),
    # The outcomes of questions and requests, by which retries are recognised.
    "outcomes": (
        """CREATE TABLE outcomes (
            session TEXT NOT NULL, name BLOB NOT NULL, number BIGINT NOT NULL, data BLOB NOT NULL,
            PRIMARY KEY (session, name))""",
        "CREATE INDEX outcomes_by_number ON outcomes (session, number)",
    ),
    # A row for each open question and each user who may answer it. `user_name` is empty if anyone
    # may. The question itself is in `parts`.
    "inbox": (
        """CREATE TABLE inbox (
            session TEXT NOT NULL, question BLOB NOT NULL, user_name BLOB NOT NULL,
            tenant BLOB NOT NULL, key BLOB NOT NULL, asked DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (session, question, user_name))""",
        "CREATE INDEX inbox_by_age ON inbox (tenant, user_name, asked, key, question)",
        "CREATE INDEX inbox_by_key ON inbox (tenant, user_name, key, question)",
    ),
    # What the session's current durable turn has recorded since its last checkpoint, in order.
    "steps": (
        """CREATE TABLE steps (
            session TEXT NOT NULL, number BIGINT NOT NULL, data BLOB NOT NULL,
            PRIMARY KEY (session, number))""",
    ),
    # The events that `on_event` has yet to get. Erasing a session leaves them, unlike a purge.
    # `holder` is the node that is delivering the event. See `outbox.py`.
    "outbox": (
        """CREATE TABLE outbox (
            session TEXT NOT NULL, seq BIGINT NOT NULL, tenant BLOB NOT NULL, key BLOB NOT NULL,
            logged DOUBLE PRECISION NOT NULL, holder BIGINT NOT NULL, entry BLOB NOT NULL,
            PRIMARY KEY (session, seq))""",
        "CREATE INDEX outbox_by_holder ON outbox (holder, logged)",
        "CREATE INDEX outbox_by_session ON outbox (session, holder, seq)",
        "CREATE INDEX outbox_by_key ON outbox (tenant, key)",
    ),
    # The incarnations whose rows are to be deleted once `due` has passed. Of one that is still a
    # session, only the steps with numbers below `steps_before` are deleted.
    "erasures": (
        """CREATE TABLE erasures (
            session TEXT PRIMARY KEY, due DOUBLE PRECISION NOT NULL,
            steps_before BIGINT NOT NULL)""",
    ),
    # `version` changes whenever the name moves.
    "names": (
        """CREATE TABLE names (
            tenant BLOB NOT NULL, name BLOB NOT NULL, key BLOB NOT NULL, version BLOB NOT NULL,
            PRIMARY KEY (tenant, name))""",
        "CREATE INDEX names_by_key ON names (tenant, key)",
    ),
    # The outcomes of calls that no one session can keep: binds, unbinds and retried opens.
    "calls": (
        """CREATE TABLE calls (
            tenant BLOB NOT NULL, call BLOB NOT NULL, made DOUBLE PRECISION NOT NULL,
            outcome BLOB NOT NULL, PRIMARY KEY (tenant, call))""",
        "CREATE INDEX calls_by_age ON calls (made)",
    ),
}

SQLITE_TABLES: dict[str, tuple[str, ...]] = {
    # The newest events of all sessions, in the order in which they were committed. See `tail.py`.
    "tail": (
        """CREATE TABLE tail (
            slot INTEGER PRIMARY KEY, number BIGINT NOT NULL, runs BLOB NOT NULL,
            padding BLOB NOT NULL)""",
    ),
}

POSTGRES_TABLES: dict[str, tuple[str, ...]] = {
    # A node's `id` is its fencing number: it takes a new one each time it joins. `format` is the
    # format that it writes. A version that does not know this column cannot add a row.
    "nodes": (
        """CREATE TABLE nodes (
            id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, address TEXT NOT NULL,
            public_key TEXT NOT NULL, secret TEXT NOT NULL, expires TIMESTAMPTZ NOT NULL,
            draining BOOLEAN NOT NULL DEFAULT FALSE, format INTEGER NOT NULL)""",
    ),
    "leases": (
        """CREATE TABLE leases (
            tenant BLOB NOT NULL, key BLOB NOT NULL, root BLOB NOT NULL,
            node BIGINT NOT NULL REFERENCES nodes ON DELETE CASCADE, PRIMARY KEY (tenant, key))""",
        "CREATE INDEX leases_by_root ON leases (tenant, root)",
        "CREATE INDEX leases_by_node ON leases (node)",
    ),
}

CONTENTS = {
    "events": ("last", "entries"),
    "inputs": ("number", "data"),
    "turns": ("number", "data"),
    "states": ("version", "data"),
    "chunks": ("number", "data"),
    "parts": ("name", "data"),
    "outcomes": ("name", "data"),
    "steps": ("number", "data"),
}
"""The tables whose rows are deleted after their session is erased. Each is given with the column
that follows `session` in its primary key, and with the column that can be large."""
