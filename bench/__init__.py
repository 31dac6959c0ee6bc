"""remoor's benchmarks and load generator. `python -m bench --help` lists the commands.

A *trial* measures one scenario on one system, in new processes. A system is remoor in one of its
setups, or a *peer*: another way to do the same job. docs/reference/performance.md has the method.

What is measured:
    catalog     The table of systems, scenarios and targets. Add a new one here.
    scenarios/  The measurements.
    systems/    The servers and clients that are measured.
    agent       The agent that every system runs.
    noisy       The loads of a tenant that tries to delay another.

Running trials:
    harness     Starts each trial in a process of its own, and cleans up after it.
    trial       That process, and what a scenario works with in it.
    verify      Checks the events, so that a wrong result gets no figure.
    meter       Measures CPU time, memory and threads.
    processes   Finds and ends the processes that a trial has started.
    proxy       Cuts connections.

Results:
    results     The JSON of a run.
    report      Judges a run against the targets, and writes its table.
    chart       Draws its chart.

`load` is apart from these. It puts load on a supervisor of your own.
"""
