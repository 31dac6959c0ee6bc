"""What must have been true of one session at each time, as far as the history can tell.

The checker never sees inside a session, so it keeps two bounds. What a session *certainly* had (an
owner, work) shows whether it was reaped too early. What it *possibly* had shows whether it lived
too long.
"""

import math
from functools import cached_property

from tests.checker.harms import names
from tests.checker.spans import ROUNDING, gaps, joined, limit, without

WORK = ("submit", "resubmit", "reload", "reconfigure")
DISMISSED = ("not_found", "superseded", "session_rebound")
"""What a call raises if its handle ends while it waits."""


def role(opened):
    return opened.how.get("role", "owner")


def retried(e, call):
    """Whether a fault may have made the client send this call more than once."""
    until = math.inf if call.ended is None else call.ended
    return e.harmed(call.user, call.at, until, "disconnects") or (
        e.harmed((call.tenant, call.key), call.at, until, "restarts")
    )


def takeovers(e, opened):
    """The opens that may have superseded the handle that `opened` made."""
    for call in e.calls["open"]:
        if call.tenant != opened.tenant or call is opened or not call.how.get("takeover"):
            continue
        if opened.key is None or _may_reach(e, call, opened.key):  # A refused open learns no key.
            yield call


def _may_reach(e, opened, key):
    """A retry by name can end on another session than the one that its first attempt met."""
    return opened.key in (None, key) or ("name" in opened.how and retried(e, opened))


def renamings(e, opened):
    """The binds and unbinds of the name by which a handle was opened."""
    for call in (*e.calls["bind"], *e.calls["unbind"]):
        if (call.tenant, call.name) == (opened.tenant, opened.how.get("name")):
            yield call


class Session:
    """One incarnation of a key, known by the opens that reached it."""

    def __init__(self, evidence, opens):
        self.e, self.opens = evidence, opens
        self.id, self.place = opens[0].session, (opens[0].tenant, opens[0].key)
        self.creator = next((call for call in opens if call.created), None)
        self.first_asked = min(call.at for call in opens)
        self.first_seen = min(call.ended for call in opens)
        self.is_child = self.place[1].endswith("/")

    @cached_property
    def possible_opens(self):
        """Its opens, and those that may have reached it though their callers were not told so."""
        tenant, key = self.place
        calls = (
            c for c in self.e.calls["open"] if c.tenant == tenant and _may_reach(self.e, c, key)
        )
        return [c for c in calls if c.session == self.id or c.code != "ok" or retried(self.e, c)]

    @cached_property
    def modes(self):
        return {call.how.get("on_disconnect") for call in self.possible_opens} - {None}

    @cached_property
    def calls(self):
        return [call for call in self.e.calls_at[self.place] if call.session == self.id]

    @cached_property
    def closed_by(self):
        """When a `close` of it was first acknowledged."""
        closes = (call for call in self.calls if call.op == "close" and call.code == "ok")
        return min((call.ended for call in closes), default=math.inf)

    @cached_property
    def erased_at(self):
        """From when on a fault may have erased it, or the session of which it is a new copy."""
        since = (self.creator.at if self.creator else 0) - self.e.terms.slack
        spans = self.e.harms.spans(self.place, "erases")
        return min((start for start, end in spans if end >= since), default=math.inf)

    # What it certainly had.

    def dismissed_at(self, opened):
        """The earliest time at which the handle that `opened` made may have been detached."""
        e = self.e
        causes = [c for c in self.calls if c.op == "detach" and c.handle == opened.handle]
        causes += [e.left[opened.client]] if opened.client in e.left else []
        causes += renamings(e, opened) if "name" in opened.how else ()
        causes += takeovers(e, opened) if role(opened) == "owner" else ()
        pending = (c for c in causes if c.code in (None, "unavailable") or c.ended >= opened.at)
        return min((call.at for call in pending), default=math.inf)

    @cached_property
    def attachments(self):
        """For each owner's handle: its open, and the span in which nobody detached it."""
        owners = (call for call in self.opens if role(call) == "owner")
        return [(call, (call.ended, self.dismissed_at(call))) for call in owners]

    @cached_property
    def owned(self):
        """When it had an owner, or was bound to wait for one that would return in time."""
        return [
            part
            for opened, span in self.attachments
            if span[0] < span[1]
            for part in without([span], self._absences(opened.user))
        ]

    def _absences(self, user):
        """When an owner may have been away. A restarted session waits one grace for its owners."""
        e, found = self.e, []
        lost = [*e.harms.each(user, "disconnects"), *e.harms.each(self.place, "restarts")]
        for fault, (start, end) in lost:
            end += e.terms.slack
            alone = len(lost) == sum(other is fault for other, _ in lost)
            in_time = alone and end - fault.until < limit(e.policy.grace)
            waits = e.harms.spans(user, "delays") or e.harms.spans(self.place, "slows")
            if waits or not (in_time and names(fault, "restarts", self.place)):
                others = [*e.user_faults(user), *e.session_faults(self.place)]
                found.append((start, _end_of_chain(end, others, e.terms.slack)))
        return found

    @cached_property
    def work(self):
        """Pairs `(known, until)`: at any time from `known` on, its last work ended at `until` or
        later."""
        e, (tenant, key) = self.e, self.place
        found = []
        for place in e.family(self.place):
            if place[1].startswith(key):
                found += self._turns(place, own=place[1] == key)
        for call in self.calls:
            if call.op in ("reload", "reconfigure") and call.code == "ok":
                found.append((call.ended, call.at))
            elif call.op == "hold" and call.taken is not None:
                found.append((call.taken, self._held_until(call)))
        released = {fact.hold: fact.at for fact in e.all["released"]}
        for held in e.all["held"]:
            if (held.tenant, held.key) == (tenant, key):
                until = min(released.get(held.hold, math.inf), held.at + limit(e.policy.max_turn))
                agent = e.agents[held.agent]
                until = min(until, (agent.stopped or agent.last).at)
                if not e.may_have_died(agent, until):
                    found.append((held.at, until))
        return found

    def _turns(self, place, own):
        e = self.e
        for turn in e.turns_at[place]:
            if not turn.ran or (turn.agent.wedged and turn.agent.wedged.at < turn.ran.at):
                continue
            last = turn.stopping or turn.finished or turn.ran
            if turn.finished and turn.finished.at < last.at:
                last = turn.finished
            accepted = turn.submit if turn.submit and turn.submit.code == "ok" else None
            if e.may_have_died(turn.agent, last.at) and turn.status != "completed":
                if accepted and own:  # Its session may have given it up before it even ran.
                    yield accepted.ended, accepted.at
            elif own:
                yield min(turn.ran.at, accepted.ended if accepted else math.inf), last.at
            else:
                known = turn.ran.at + e.terms.slack
                yield (
                    known,
                    min(last.at, turn.ran.at + limit(e.policy.stall), self._counts_until(known)),
                )

    def _counts_until(self, at):
        """Unbroken work of a child keeps its parent alive for at most `max_turn`."""
        e, (tenant, key) = self.e, self.place
        spells = joined(e.work_at((tenant, key + "/")), within=e.terms.slack)
        began = max((start for start, _ in spells if start <= at), default=at)
        return began + limit(e.policy.max_turn)

    def _held_until(self, hold):
        e, opened = self.e, self.e.opens[hold.handle]
        lost = [*e.harms.spans(hold.user, "disconnects"), *e.harms.spans(self.place, "restarts")]
        return min(
            hold.given_up or hold.taken,
            hold.at + limit(e.policy.max_turn),
            max(self.dismissed_at(opened), hold.at),
            *(max(start, hold.at) for start, end in lost if end >= hold.at),
        )

    # When it may have been reaped or closed.

    def _idle_for(self, seconds, busy):
        """The spans in which it may have had none of `busy` for this long."""
        last = self.creator.at if self.creator else -math.inf
        for known, until in [*sorted(busy), (math.inf, math.inf)]:
            start = max(last + seconds - ROUNDING * bool(seconds), self.first_asked)
            if start <= known and start < math.inf:
                yield start, known
            last = max(last, until)

    @cached_property
    def reapable(self):
        """For each reason to reap it, the spans in which that was allowed."""
        e, wanted = self.e, [*self.work, *self.owned]
        kept = [(c.ended, math.inf) for c in self.opens if c.how.get("on_disconnect") == "keep"]
        tenant = self.place[0]
        has_rival = sum(place[0] == tenant for place in e.places) > 1 and e.crowded(tenant)
        if e.terms.durable and "keep" in self.modes:
            has_rival = len(e.places) > limit(e.policy.max_sessions) or has_rival
        return {
            "ttl": list(self._idle_for(limit(e.policy.ttl), self.work)),
            "grace": list(
                self._idle_for(limit(e.policy.grace), wanted + kept * (self.modes == {"keep"}))
            ),
            "evicted": list(self._idle_for(0, wanted)) if has_rival else [],
        }

    @cached_property
    def may_close(self):
        """For each reason in a `closed` event, the earliest time at which it was a true one."""
        e = self.e
        closes = [c for c in e.calls_at[self.place] if c.op == "close"]
        aimed = (c for c in closes if self.id in (c.session, c.session_after))
        reaps = {why: min(spans)[0] if spans else math.inf for why, spans in self.reapable.items()}
        if e.terms.durable:
            reaps = {"ttl": self._expires(min(reaps.values()))}
        return {
            "requested": min((call.at for call in aimed), default=math.inf),
            "disconnected": self._abandoned(),
            "parent": self._orphaned(),
            "crashed": self.erased_at,
            **reaps,
        }

    @cached_property
    def may_end(self):
        return min(self.may_close.values())

    def _expires(self, reaped):
        e = self.e
        if e.policy.retention is None:
            return math.inf
        restarts = e.harms.spans(self.place, "restarts")
        if any(end >= self.first_asked for _, end in restarts):
            # A session that is stored at rest is loaded as hibernated, with its earlier age.
            reaped = min(reaped, self.first_asked)
        if not self.creator:  # Its age counts from an open that got no reply.
            reaped = min(reaped, *(call.at for call in self.possible_opens))
        return reaped + e.policy.retention * (not e.harms.spans(self.place, "ages")) - ROUNDING

    def _abandoned(self):
        """When it may first have lost its last owner under `on_disconnect="close"`."""
        opens = self.possible_opens
        asked = [call.at for call in opens if call.how.get("on_disconnect") == "close"]
        if not asked:
            return math.inf
        losses = [call.at for call in opens if call.session != self.id and role(call) == "owner"]
        for opened, (_, dismissed) in self.attachments:
            absences = (start for start, end in self._absences(opened.user) if end >= opened.at)
            losses += [max(at, opened.at) for at in (dismissed, *absences)]
        since = max(min(asked), 0 if self.is_child else min(losses, default=math.inf))
        return next(gaps(self.owned, since, math.inf), (math.inf,))[0]

    def _orphaned(self):
        if not self.is_child:
            return math.inf
        e, place = self.e, (self.place[0], self.place[1][:-1])
        since = self.creator.at if self.creator else 0
        parents = [parent for parent in e.sessions_at[place] if parent.closed_by >= since]
        unseen = place[1].endswith("/") or any(
            call.op == "open" and call.code in (None, "unavailable") for call in e.calls_at[place]
        )
        return 0 if unseen or not parents else min(parent.may_end for parent in parents)

    # What it possibly had.

    @cached_property
    def possibly_owned(self):
        """One span for each handle that may have owned it."""
        e, found = self.e, []
        for opened in self.possible_opens:
            if role(opened) != "owner":
                continue
            ends = [c for c in self.calls if c.op == "detach" and c.handle == opened.handle]
            ends += [e.left[opened.client]] if opened.client in e.left else []
            until = min((call.ended for call in ends if call.code == "ok"), default=math.inf)
            waits = [*e.user_faults(opened.user), *e.session_faults(self.place)]
            if opened.code != "ok":  # It may still be waiting for an earlier session to close.
                waits += e.transitions(self.place)
            until = max(until, opened.at) + e.terms.patience
            found.append((opened.at, _end_of_chain(until, waits, e.terms.patience)))
        return found


def possible_work(e, place):
    """When a session here, or one of its descendants, may have had a turn, a reload or a hold."""
    found, released = [], {fact.hold: fact.at for fact in e.all["released"]}
    for member in (p for p in e.family(place) if p[1].startswith(place[1])):
        found += e.agent_faults(member)
        for call in e.calls_at[member]:
            until = math.inf if call.code in (None, "unavailable") else call.ended
            if call.op == "hold":
                waits = e.user_faults(call.user)
                if call.client in e.left and e.left[call.client].at <= until:
                    until = _end_of_chain(until, waits, e.terms.patience)  # Nothing released it.
                until = min(until, e.expiry(member, call.taken or until, e.policy.max_turn, waits))
            creating = call.op == "open" and (call.created or call.code != "ok")
            if call.op in (*WORK, "hold") or creating or member != place:
                found.append((call.at, until))
            if call.op in ("reload", "reconfigure") and call.code in DISMISSED:
                found += e.transitions(member)  # The reload goes on without its caller.
        for turn in e.turns_at[member]:
            begun = turn.submit or turn.delegated or turn.ran
            if begun and (not turn.submit or turn.submit.code in ("ok", None, "unavailable")):
                found.append((begun.at, e.over_by(turn)))
        if member != place:  # A child that is closing counts as work, whatever closes it.
            found += e.transitions(member)
            opens = (call for call in e.calls_at[member] if call.op == "open")
            closes_itself = any(call.how.get("on_disconnect") == "close" for call in opens)
            if e.terms.durable and (closes_itself or e.policy.retention is not None):
                found.append((0, math.inf))
        for held in e.all["held"]:
            if (held.tenant, held.key) == member:
                dropped = e.expiry(member, held.at, e.policy.max_turn)
                found.append((held.at, min(released.get(held.hold, math.inf), dropped)))
                found += e.transitions(member)
    return found


def _end_of_chain(end, spans, margin):
    """Move `end` past each span that begins before it, and leave a margin after each."""
    for start, stop in sorted(spans):
        if start <= end:
            end = max(end, stop + margin)
    return end
