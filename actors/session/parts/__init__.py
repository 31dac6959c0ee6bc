"""The parts of a session. Each is a class that owns some fields, and only it changes them.

A part's constructor names the other parts that it may call, and most name none. So a part can be
built and tested alone. A method that has an effect takes the current `Step` first. Where they
apply, the parts have the same few methods:

- `deadlines` yields the times at which something is due in the part. `unix_deadlines` does the
  same for those on the wall clock, which hold even while the session is not loaded.
- `save` fills in the part's fields of the stored record, and `load` reads them back.
- `in_use` is false when the part holds nothing, so that the session can drop an optional one.

A session can have thousands of handles, readers and waiting requests. What runs after every
message, or for each of them that leaves, must not look at them all: see `Groups`.

| part | what it owns |
|---|---|
| `Lifecycle` | whether the session is loading, awake, hibernating or closing, and its slot |
| `Attachments` | the bindings of clients' handles, the owners among them, and takeovers |
| `Settings` | the config, the report, the names and `on_disconnect` |
| `TurnQueue` | the current turn, the queued turns and steers, and the `Waiters` for their results |
| `TurnListings` | the `turns()` requests for which the store is being read |
| `Reloads` | the reloads and reconfigures that wait for the current turn |
| `AgentSlot` | the agent's phase, its flow control and its `RestartBudget` |
| `SavedState` | the state that the agent saved, and its earlier versions |
| `Questions` | the open questions of the agent and of its children |
| `Sleeps` | the calls of `turn.sleep` that are under way |
| `Attempts` | how often a durable turn has been started, and when it is next |
| `Steps` | what a durable turn has recorded, and which of its outputs stand |
| `Schedules` | the inputs that are to be submitted later, and when |
| `Holds` | the holds that keep the session from being reaped |
| `Family` | the children |
| `EventLog` | the events that are in memory |
| `Readers` | the clients' cursors into the log, and whether one of them holds the agent back |
| `Outcomes` | how turns, questions and calls ended, by which a retry is recognised |
| `Deferred` | the messages that must wait, and the store query that they wait for |
"""
