"""Where sessions are kept: in SQLite, in PostgreSQL, or nowhere.

Nothing may be acknowledged or shown before it is committed. One commit for each step would be too
slow, so the writes of all sessions are gathered and committed together, away from the event loop.
One thread does all of the store's work, so whatever runs there holds up every commit. That is why
long work is a generator, which does one bounded slice between two commits.

On the event loop:

- `journal` gathers the writes, and holds each step's other effects back until they are committed.
- `query_queue` decides which queries are answered next.
- `threaded` runs a database on a thread of its own.
- `memory` stands in when there is no store, and keeps only the names.

On the store's thread, in SQL that both databases accept:

- `database` commits a batch of writes, which `merging` has combined, and hands each query to one of
  the modules below.
- `schema` has the tables, and `migrations/` brings older ones up to date.
- `sessions`, `events`, `turns`, `states`, `steps`, `names`, `calls` and `outbox` each write and
  read the table of that name. `tail` makes streaming cheap on SQLite, and `chunking` finds what has
  changed in a state.
- `listing`, `copying` and `erasing` have the long work.
- `sql` has what all of these share.

The drivers, `sqlite` and `postgres`, know how to connect, and how to shut out a replaced writer.
"""
