"""Twenty mistakes that a maintainer could make, two for each promise.

They were chosen from the source alone, without a look at the checker or the simulator. So do not
replace one because it is missed: make the checker stricter, or the workload wider. If a refactoring
removes the text that one replaces, make the same mistake in the new code.
"""

from tests.mutants.mutant import Mutant

BUGS = [
    Mutant(
        "promise 1",
        "an interrupt does not wait for the turn that it stops",
        "actors/session/rules/turns.py",
        'stop(session, step, "interrupt", "a later submit interrupted it", by=peer.user)',
        "if session.turns.current:\n"
        '    end(session, step, "cancelled", error="a later submit interrupted it")',
    ),
    Mutant(
        "promise 1",
        "a reload does not wait for the old agent to stop",
        "actors/session/rules/work.py",
        'elif agent.id != reload.agent:\n    agent.stop(step, "reload")',
        "elif agent.id != reload.agent:\n"
        '    agent.stop(step, "reload")\n'
        "    agent.stopped(step)\n"
        "    return _advance_reload(session, step)",
    ),
    Mutant(
        "promise 2",
        "a late cancel stops the next turn",
        "actors/session/rules/turns.py",
        "turn and turn is turns.current",
        "not turn or turn is turns.current",
    ),
    Mutant(
        "promise 2",
        "a session that is loaded forgets its takeovers",
        "actors/session/parts/attachments.py",
        "self.takeover_count = record.takeover_count",
        "pass",
    ),
    Mutant(
        "promise 3",
        "a timer that fires early is not armed again",
        "actors/session/actor.py",
        "type(message) is Due",
        "type(message) is Due and self.session.due_at <= now",
    ),
    Mutant(
        "promise 3",
        "a turn goes on waiting for an agent that was lost through no fault of its own",
        "actors/session/rules/signals.py",
        "session.turns.running_id:\n    agent.count_crash",
        'session.turns.running_id and blame != "none":\n    agent.count_crash',
    ),
    Mutant(
        "promise 4",
        "a client's hold does not count as work",
        "actors/session/session.py",
        "(self.holds.in_use or",
        "(bool(self.holds.of_agent) or",
    ),
    Mutant(
        "promise 4",
        "an output does not put off the stall deadline",
        "actors/session/parts/turn_queue.py",
        "return\nself.last_sign_of_life = step.now",
        "return",
    ),
    Mutant(
        "promise 5",
        "only a request that is marked as a retry is looked up in the store",
        "actors/session/requests.py",
        "request.traits.once and not request.again",
        "not request.again",
    ),
    Mutant(
        "promise 5",
        "a worker runs a turn again when a successor repeats the command",
        "remoor/_worker/host.py",
        "command.seq > self._last_run",
        "command.seq >= self._last_run",
    ),
    Mutant(
        "promise 6",
        "a client's cursor stops at the first output of a run",
        "remoor/_client/reader.py",
        "entry.seq + entry.count - 1",
        "entry.seq + min(entry.count, 1) - 1",
    ),
    Mutant(
        "promise 6",
        "a reader is not told that the stored log was trimmed",
        "actors/session/parts/readers.py",
        "reader.next_seq >= oldest",
        "entries",
    ),
    Mutant(
        "promise 7",
        "a commit releases a session that has a later write waiting",
        "supervisor/store/journal.py",
        "self.held.get(actor) is batch",
        "actor in self.held",
    ),
    Mutant(
        "promise 7",
        "the state at a turn's end is kept only in memory",
        "actors/session/rules/signals.py",
        "is not None:\n        session.state.update(step, signal.state)",
        "is not None:\n        session.state.data = signal.state",
    ),
    Mutant(
        "promise 8",
        "a worker is not ended when its last agent has left",
        "supervisor/workers/pool.py",
        "else:\n    self._retire_if_empty(worker)",
        "else:\n    pass",
    ),
    Mutant(
        "promise 8",
        "without a store, a closed session leaves its names behind",
        "actors/session/rules/closing.py",
        "durable or session.settings.names",
        "durable",
    ),
    Mutant(
        "promise 9",
        "one worker's death kills every worker",
        "supervisor/workers/pool.py",
        "self.workers.pop(worker.name, None)",
        "self.workers.pop(worker.name, None)\n"
        'if "died" in (worker.exit_reason or ""):\n'
        "    for other in list(self.workers.values()):\n"
        "        other.kill(worker.exit_reason)",
    ),
    Mutant(
        "promise 9",
        "a slow viewer holds the agent back",
        "actors/session/parts/reader.py",
        'role == "owner"',
        'role != "caller"',
    ),
    Mutant(
        "promise 10",
        "a session is evicted to make room for another tenant",
        "actors/directory/slots.py",
        "tenant = request.tenant",
        "tenant = next(iter(self.evictable), request.tenant)",
    ),
    Mutant(
        "promise 10",
        "unbinding a name ignores the caller's tenant",
        "actors/directory/names.py",
        "SetName(call.peer.grant.tenant,",
        'SetName("default",',
    ),
]

PEOPLE_BUGS = [
    Mutant(
        "promise 10",
        "a name is followed to a key outside the caller's prefix",
        "actors/directory/names.py",
        "elif target and permissions.reaches(grant, target.key):",
        "elif target:",
    ),
    Mutant(
        "promise 10",
        "a turn that is loaded from the store forgets who submitted it",
        "actors/session/parts/turn_queue.py",
        "turn.phase, turn.since, turn.user = phase, step.now, stored.user",
        "turn.phase, turn.since = phase, step.now",
    ),
]
"""Unlike the twenty, these were written together with the checks of users and prefixes."""
