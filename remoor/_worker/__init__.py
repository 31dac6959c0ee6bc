"""The worker, which runs agents: in a process of its own, or on the supervisor's event loop.

A worker decides nothing. It obeys the commands of `protocol/worker.py`, and reports what its agents
do. Its aim is that code which works in a plain script works the same here, although many sessions
share one process. docs/reference/workers.md gives the rules as the author of an agent sees them.

Starting and stopping:
    process     A worker process. It imports before its loop runs, and exits as a script does.
    in_process  A worker on its host's loop, for `workers=0`.
    loading     Finds the agents and the lifespan, by name or in a pickle.
    lifespan    Enters the lifespan before the first agent, and leaves it after the last.

Running agents:
    worker      The link to the supervisor, and the table of agents.
    host        One session's agent: it is started, given turns, and stopped.
    instance    One object of an agent class, with the task and the thread that it keeps.
    driving     Calls a turn function of any form: async or plain, generator or not.
    threads     The threads of plain code, and the way from them to the loop.
    scope       Tells which agent and turn the running code belongs to.
    forking     Ends a child that agent code has forked, before it can run any of ours.

What agents call:
    turn, session, spawn
    questions   The `users` that `turn.ask` takes, and the `Answer` that it can give.
    context     What a client has sent for `turn.context`.
    steers      The inputs that are steered into a running turn.
    callbacks   Runs the agent's `on_cancel` and `on_steer` functions.
    marking     `remoor.durable`, which marks an agent's turns as durable.
    step_scope  The turn and its steps as scopes, and how a call inside one gets its key.
    durable/    The `turn` of a durable agent, which records what it finishes and replays it.

What leaves the worker:
    outbox      Batches, numbers and paces outputs and other signals.
    state       Saves an agent's state, in the form that `state_encoding` gives it.
    logs        Forwards `logging` records to the supervisor's process.
    errors      Puts an exception into one line that names its root cause.

All of the worker's state belongs to its loop's thread. Other threads reach it through `LoopBridge`.
"""
