"""One session, as a state machine: `machine.step(session, message, now)` returns effects.

A step never waits and does no I/O. Slow work, such as starting an agent or reading the store, is
an effect whose result comes back later as another message. So two things that race in a
hand-written gateway, such as a reconnect and a teardown, are here two messages in one mailbox, and
the second one sees all that the first one did.

Every step has the same four stages:

1. The message's handler changes the state, or defers the message if it cannot be taken yet.
2. `machine.advance` does what the new state calls for, such as starting the next turn.
3. Readers are sent what is new in the log, and the agent is allowed to produce more.
4. What must be written and the next deadline are both derived from the state. No handler marks
   anything as changed or arms a timer, so no handler can forget to.

The package has these layers, and each imports only those below it:

- `actor.py` connects the machine to a mailbox and the reaper. `recovery.py` takes over when a
  step raises.
- `machine.py` routes messages. `requests.py` is the gate that every client request passes, and
  `expiry.py` says what happens at each kind of deadline.
- `rules/` has what involves several parts, such as opening and closing. `persistence.py` saves
  and loads the parts, and `describe.py` shows them.
- `session.py` puts the parts together.
- `parts/` has the state. Each part owns its fields, its deadlines and its stored form.
- `step.py` collects a step's effects, `handlers.py` registers the handlers of requests, and
  `record.py` is the stored format.
"""
