"""How a supervisor starts, replaces its node, hands over and shuts down.

A node (`supervisor/node.py`) lasts for one epoch, and is thrown away when a commit fails. A server
owns what outlives the node: the worker pool, the listeners, the store and the clock.

- `server` has the steps that every supervisor takes. Alone, it serves without a store.
- `sqlite_server` adds a SQLite file, its lock, and the adoption of a predecessor's workers.
- `handoff` is the exchange in which a new supervisor takes a SQLite file over from a running one.

The server for PostgreSQL is in `supervisor/cluster`.
"""
