"""Runs real libraries in a script and in an agent, and compares what happens.

programs/       One module for each library, with an `Async` and a `Plain` class that use it.
script.py       Takes a class through a fixed sequence of turns, without remoor.
host.py         Has a supervisor do the same.
service.py      The HTTP services that the programs call, on loopback.
test_libraries  Runs both and compares them.
"""
