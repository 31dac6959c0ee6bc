"""The actors: all that the supervisor decides, and nothing that it does.

No module here touches a socket, a process, SQL or a clock. An actor takes one message at a time,
changes its own state, and returns effects for `remoor.supervisor` to perform. That is why no lock
guards a session, and why the simulator can run this very code on a fake clock.

There are three kinds of actor:

- `session/` has one for each session key that is in use.
- `directory/` finds the actor of a key, resolves names, and limits how many sessions are awake.
- `reaper.py` turns time into messages.

They share these modules:

- `runtime.py` runs pykka actors on the event loop, without a thread each.
- `messages.py` is what they say to each other, and `effects.py` is what they ask the node to do.
- `permissions.py` decides what a grant may ask for, and `visibility.py` what it may see.
- `storage.py` is what they write to the store and ask of it.
- `context.py` is what they know in common, such as the policy. Without a store, that includes
  `old_states.py` and `inbox.py`.
"""
