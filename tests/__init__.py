"""remoor's tests. `pytest -n 4` runs the quick ones, and `pytest -m long` the others.

Through the public interface, with real parts:
    contract       Sessions, turns, events and retries. Start here to see how a feature behaves.
    worker, values, libraries    How agent code runs, and what it can send and save.
    durable        Durable turns.
    durability     What a store carries through restarts, handoffs and a full disk.
    cluster        Several nodes on PostgreSQL.
    cli, web, acp, examples      The other ways in.
    compatibility  This version against the release.

One component at a time:
    session        The session's state machine, without sockets or workers.
    client, transport, supervisor, store, keeper, bench
    project        The packaging, and what remoor assumes of its dependencies.

Searches for bugs, which docs/reference/verification.md describes:
    checker        Judges a history of calls against the ten promises.
    simulation, chaos    Make such histories: on fake time, and with real kills.
    resumption           Does both for durable turns and schedules, which no fault may harm.
    races, fuzz          Try every order of some messages, and malformed input.
    mutants, planted     Break remoor on purpose, to show that the tests notice.

`support` has what several of these share.
"""
