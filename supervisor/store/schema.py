"""The stored format. Users' text is kept as UTF-8 bytes, so that any text fits and sorts alike."""

FORMAT = 1
"""A change that an older version would misread needs a new number, and a migration."""

TABLES = (
    "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    # `record` is a MessagePack map: `Record`, in actors/session/state.py. It and `id` are empty
    # from a new session's claim of a name to its first write, so that recovery finds the claim.
    """CREATE TABLE sessions (
        tenant BLOB NOT NULL, key BLOB NOT NULL, id TEXT NOT NULL, root BLOB NOT NULL,
        rested DOUBLE PRECISION, record BLOB NOT NULL, PRIMARY KEY (tenant, key))""",
    "CREATE INDEX sessions_by_rest ON sessions (rested)",
    # One row holds all that a session logged in one commit: a MessagePack list of `Entry`.
    """CREATE TABLE events (
        session TEXT NOT NULL, last BIGINT NOT NULL, size BIGINT NOT NULL, heard BIGINT NOT NULL,
        entries BLOB NOT NULL, PRIMARY KEY (session, last))""",
    """CREATE TABLE parts (
        session TEXT NOT NULL, name BLOB NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (session, name))""",
    """CREATE TABLE memos (
        session TEXT NOT NULL, name BLOB NOT NULL, number BIGINT NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (session, name))""",
    "CREATE INDEX memos_by_number ON memos (session, number)",
    """CREATE TABLE names (
        tenant BLOB NOT NULL, name BLOB NOT NULL, key BLOB NOT NULL, stamp BLOB NOT NULL,
        PRIMARY KEY (tenant, name))""",
    "CREATE INDEX names_by_key ON names (tenant, key)",
    # The outcomes of binds and unbinds, for retries.
    """CREATE TABLE calls (
        tenant BLOB NOT NULL, call BLOB NOT NULL, made DOUBLE PRECISION NOT NULL,
        outcome BLOB NOT NULL, PRIMARY KEY (tenant, call))""",
    "CREATE INDEX calls_by_age ON calls (made)",
)

# PostgreSQL only. A node's `id` is its fencing number: it takes a new one each time it joins.
SHARED_TABLES = (
    """CREATE TABLE nodes (
        id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, address TEXT NOT NULL,
        public_key TEXT NOT NULL, secret TEXT NOT NULL, expires TIMESTAMPTZ NOT NULL,
        draining BOOLEAN NOT NULL DEFAULT FALSE)""",
    """CREATE TABLE leases (
        tenant BLOB NOT NULL, key BLOB NOT NULL, root BLOB NOT NULL,
        node BIGINT NOT NULL REFERENCES nodes ON DELETE CASCADE, PRIMARY KEY (tenant, key))""",
    "CREATE INDEX leases_by_root ON leases (tenant, root)",
    "CREATE INDEX leases_by_node ON leases (node)",
)
