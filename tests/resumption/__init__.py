"""Checks what durable turns promise, under faults: in the simulator and on real processes.

The checker in `tests/checker` excuses a turn that a fault has interrupted. Here no fault excuses
anything: every turn must complete, exactly as it would have with no fault.

    scripts      What a turn does, as data, and what must come of that.
    agent        Runs a script, async or plain, and records what it really did.
    user         Submits a script, answers its questions, and records what it was shown.
    checks       Judges those records.
    simulated    Crashes at every message of one turn, and random histories with faults.
    real         Kills workers, supervisors and nodes.
"""
