"""Durable turns, as the worker runs them. docs/reference/replay.md gives the rules for users.

A durable turn is run from the top in each *attempt*. What an attempt finishes, it sends to the
session as a *record* under a key, and the next attempt is started with all the records so far.
Code that reaches a recorded key gets the recorded outcome, and does not do the work again.

    attempt    The `turn` that a durable agent gets: it records, replays and is suspended.
    records    An attempt's table of records, and whether a scope's outputs were shown already.
    outcomes   Turns a step's result or exception into bytes, and back.
    steers     Records the steered inputs that an attempt takes, and replays them.

`remoor/_worker/step_scope.py` makes the keys. The session's half is in
`actors/session/rules/durable.py`.
"""
