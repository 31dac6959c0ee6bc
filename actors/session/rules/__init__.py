"""The rules that involve several parts of a session.

A rule is a function of the `Session` and the current `Step`. It reads any part, and it changes a
part only by calling that part's methods.

- `opening.py` loads, creates and wakes a session, and `attaching.py` attaches handles to it.
- `turns.py` handles the requests about turns, and `work.py` decides what the agent does next.
- `history.py` lists the turns, `rewinding.py` goes back to before one, and `forking.py` copies them
  to a new session.
- `answering.py` takes the answers to questions.
- `signals.py` handles what the agent says, and its loss.
- `naming.py` binds names, and `relatives.py` handles messages from the parent and the children.
- `closing.py` reaps, hibernates and closes a session, and `draining.py` winds it down when
  the supervisor stops.
- `durable.py` records a durable turn's steps, suspends the turn, and starts its next attempt.
- `scheduling.py` adds and removes schedules, and submits their turns.
"""
