"""The directory: the one actor that knows about all the sessions of a node.

It finds the actor of a key, and makes one if there is none. It sees only the requests that name no
handle, and the messages between sessions: a request on a handle goes straight to its session.

- `actor.py` routes the directory's messages.
- `table.py` has the session actors, and `queries.py` the directory's questions to the store.
- `names.py` resolves and unbinds names.
- `listing.py` makes the pages of a listing, and `describing.py` collects the descriptions for them.
- `inboxes.py` makes the pages of open questions.
- `purging.py` has the store remove what purged sessions have left.
- `slots.py` limits how many sessions are awake.
- `waking.py` loads the stored sessions whose time has come.
- `maintenance.py` has the periodic jobs: retention, tidying the store, the cap on log memory, and
  releasing leases.
"""
