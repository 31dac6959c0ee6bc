"""How much of a history the faults excused. A checker that excuses everything proves nothing.

A call or a turn counts as excused if a fault *would* let it go wrong, whether or not it did.
"""

from collections import Counter

from tests.checker import calls, turns
from tests.checker.evidence import ended
from tests.checker.spans import overlaps

UNTOUCHED, STRICT, WAITING, EXCUSED = "no fault", "no excuse", "may wait", "may fail"
"""No fault overlapped it; one did, and allowed it nothing; one allowed it to wait for as long as
the fault lasted, and then it had to succeed; one allowed it to fail, time out or be interrupted."""

REQUIRED_SHARE = 0.5


class Coverage(Counter):
    """Counts by `("calls" or "turns", how it was judged)`. `update` adds up many histories."""

    def total_of(self, *verdicts):
        return sum(count for (_, verdict), count in self.items() if verdict in verdicts)

    def share(self, *verdicts):
        """Of the calls and turns that overlap a fault, the share that were judged like this."""
        overlapping = self.total_of(STRICT, WAITING, EXCUSED)
        return self.total_of(*verdicts) / overlapping if overlapping else 1

    def shortfall(self, *, all_must_wait=False):
        """Why the run is too lenient to count, or None.

        Pass `all_must_wait` if every fault stops the only supervisor. No call can be served then,
        so one that must succeed as soon as a supervisor is back counts as having no excuse.
        """
        share = self.share(STRICT, WAITING) if all_must_wait else self.share(STRICT)
        if share >= REQUIRED_SHARE:
            return None
        return f"only {share:.0%} of the calls and turns that overlap a fault had no excuse"

    def __str__(self):
        verdicts = (UNTOUCHED, STRICT, WAITING, EXCUSED)
        rows = [f"{'':6}" + "".join(f"{verdict:>12}" for verdict in verdicts)]
        for what in ("calls", "turns"):
            rows.append(f"{what:6}" + "".join(f"{self[what, v]:>12,}" for v in verdicts))
        overall = self.total_of(UNTOUCHED, STRICT) / max(self.total(), 1)
        rows.append(
            f"judged with no excuse: {overall:.0%} of all, and {self.share(STRICT):.0%} of those"
            f" that overlap a fault ({self.share(STRICT, WAITING):.0%} had to succeed)"
        )
        return "\n".join(rows)


def verdicts(e):
    """Each call and each accepted turn, with how it is judged."""
    faults = [(fault.at, fault.until + e.terms.slack) for fault in e.harms.faults]
    for call in e.all["call"]:
        if call.op in ("result", "leave"):  # The first is part of its turn. The second is local.
            continue
        span = (call.at, ended(call))
        may_fail = bool(faults) and (calls.may_be_unavailable(e, call) or _may_be_gone(e, call))
        waits = calls.faults_in_the_way(e, call) if faults else []
        yield "calls", call, _verdict(span, faults, may_fail, waits)
    for turn in e.turns.values():
        if not turn.submit or turn.submit.code != "ok":
            continue
        span = (turn.submit.at, min(e.over_by(turn), e.facts[-1].at))
        may_fail = bool(faults) and (
            e.outlived_its_session(turn.submit)
            or _may_be_gone(e, turn.submit)
            or turns.may_be_interrupted(e, turn, span[1])
            or overlaps(turns.slowdowns(e, turn), *span)
            or (not turn.ran and calls.crash_loop_by_faults(e, turn.submit, span[1]))
            or (not turn.ran and e.may_not_start(turn.place, *span))
        )
        waits = turns.faults_in_the_way(e, turn) if faults else []
        yield "turns", turn, _verdict(span, faults, may_fail, waits)


def _may_be_gone(e, call):
    session = e.sessions.get(call.session)
    return call.handle is not None and session is not None and session.erased_at <= ended(call)


def _verdict(span, faults, may_fail, waits):
    if may_fail:
        return EXCUSED
    if overlaps(waits, *span):
        return WAITING
    return STRICT if overlaps(faults, *span) else UNTOUCHED


def measure(e) -> Coverage:
    return Coverage((what, verdict) for what, _, verdict in verdicts(e))
