"""A history's facts, indexed for the checks, and the reasons why something may have waited."""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from remoor import Policy
from tests.checker.agent import SLOW_SECONDS
from tests.checker.harms import Harms
from tests.checker.history import History
from tests.checker.sessions import Session, possible_work, retried, role
from tests.checker.spans import gaps, limit, overlaps, without

PROBE_SECONDS = 1
"""A worker whose agent must be killed has this long to answer a ping."""


@dataclass(frozen=True)
class Terms:
    """How the supervisor and the clients were set up, and how fast the machine is without faults.

    The defaults for the times suit real processes on a busy machine.
    """

    policy: Policy
    durable: bool
    slack: float = 1
    """The longest that a message between an agent and its session may take."""
    patience: float = 10
    """The longest that anything may wait without a reason. It includes starting a worker."""
    call_timeout: float = 10
    """The clients' `timeout`."""
    clustered: bool = False


class Ending(NamedTuple):
    """One observation of how a turn ended."""

    at: float
    status: str
    value: dict | None
    error: str | None


class Turn:
    """The facts about one token. Each is None if it was never recorded."""

    submit = result = delegated = ran = took = stopping = finished = agent = None

    def __init__(self, token):
        self.token = token
        self.endings = []

    @property
    def place(self):
        fact = self.submit or self.ran or self.delegated
        return fact.tenant, getattr(fact, "to", fact.key)

    @property
    def ending(self):
        return self.endings[0] if self.endings else None

    @property
    def status(self):
        return self.endings[0].status if self.endings else None


class Agent:
    """The facts about one agent. Each is None if it was never recorded."""

    started = stopped = closed = wedged = None

    def __init__(self, born):
        self.born = self.last = born
        self.place, self.process = (born.tenant, born.key), born.process


def grouped(items, field):
    groups = defaultdict(list)
    for item in items:
        groups[getattr(item, field)].append(item)
    return groups


def memoized(method):
    """Like `functools.cache`, but the results are freed with their instance."""

    def cached(self, *args):
        if (key := (method, args)) not in self.memory:
            self.memory[key] = method(self, *args)
        return self.memory[key]

    return cached


class Evidence:
    """A *place* is `(tenant, key)`. Sessions that follow each other under one key share a place."""

    def __init__(self, history: History, terms: Terms):
        self.terms, self.policy = terms, terms.policy
        self.memory = {}
        self.facts = history.facts
        self.all = grouped(history.facts, "kind")
        self.calls = grouped(self.all["call"], "op")
        self.harms = Harms(self.all["fault"])
        self.read = grouped(self.all["event"], "reader")
        self.opens = {call.handle: call for call in self.calls["open"] if call.code == "ok"}
        """The call that made each handle."""
        self.left = {call.client: call for call in self.calls["leave"]}
        self._index_agents()
        self._index_turns()
        self._index_logs()
        self.calls_at = defaultdict(list)
        for call in self.all["call"]:
            self.calls_at[call.tenant, call.key].append(call)
        self.sessions = {
            id: Session(self, opens)
            for id, opens in grouped(self.opens.values(), "session").items()
        }
        self.sessions_at = grouped(self.sessions.values(), "place")

    def _index_agents(self):
        self.agents = {born.agent: Agent(born) for born in self.all["born"]}
        for fact in self.facts:
            if agent := self.agents.get(getattr(fact, "agent", None)):
                agent.last = fact
                if fact.kind in ("started", "stopped", "closed", "wedged"):
                    vars(agent).setdefault(fact.kind, fact)
        self.agents_at = grouped(self.agents.values(), "place")

    def _index_turns(self):
        turns = self.turns = {}
        for call in self.calls["submit"]:
            turns.setdefault(call.token, Turn(call.token)).submit = call
        for call in reversed(self.calls["result"]):
            turns[call.token].result = call
        for kind in ("delegated", "ran", "took", "stopping", "finished"):
            for fact in self.all[kind]:
                vars(turns.setdefault(fact.token, Turn(fact.token))).setdefault(kind, fact)
        self.by_id = {}
        """The turns by `(tenant, turn id)`."""
        for turn in turns.values():
            if turn.ran:
                turn.agent = self.agents.get(turn.ran.agent)
                self.by_id[turn.ran.tenant, turn.ran.turn] = turn
            if turn.submit and turn.submit.code == "ok":
                self.by_id[turn.submit.tenant, turn.submit.turn] = turn
        for fact in self.facts:
            if fact.kind == "outcome":
                ending = Ending(fact.at, fact.status, fact.value, fact.error)
                turns[fact.token].endings.append(ending)
            elif fact.kind == "event" and fact.what == "turn_ended":
                ending = Ending(fact.at, *map(fact.data.get, Ending._fields[1:]))
                if turn := self.by_id.get((fact.tenant, fact.turn)):
                    turn.endings.append(ending)
        self.turns_at = grouped(turns.values(), "place")

    def _index_logs(self):
        logs = self.logs = defaultdict(dict)
        """For each session's id, its events as they were first seen, by seq."""
        self.disputes = []
        for event in filter(self.is_logged, self.all["event"]):
            first = logs[event.session].setdefault(event.seq, event)
            if (first.what, first.turn, first.data) != (event.what, event.turn, event.data):
                self.disputes.append((first, event))
        self.ordered_logs = [[log[seq] for seq in sorted(log)] for log in logs.values()]

    def is_logged(self, event):
        """Gaps are in no log, and nor is the ending that a client gives to an erased turn."""
        if event.what != "turn_ended":
            return event.what != "gap"
        return not self.is_forgotten((event.tenant, event.key), event.at, event.data["error"])

    def is_forgotten(self, place, at, error):
        return "does not know this turn" in (error or "") and self.erased(place, 0, at)

    @cached_property
    def submitted(self):
        """The turns that users submitted, but for those that may rightly have run twice."""
        return [t for t in self.turns.values() if t.submit and t.token not in self.resubmitted]

    @cached_property
    def resubmitted(self):
        """The tokens that were submitted again after an erasure, which makes them new turns."""
        return {call.token for call in self.calls["resubmit"] if self.outlived_its_session(call)}

    @cached_property
    def places(self):
        """Every place that a session may have had."""
        opened = {(call.tenant, call.key or call.config["tag"]) for call in self.calls["open"]}
        return opened | {(fact.tenant, fact.to) for fact in self.all["delegated"]}

    @memoized
    def family(self, place):
        """A child's key is its parent's key and a slash."""
        tenant, root = place[0], place[1].rstrip("/")
        return [p for p in self.places if p[0] == tenant and p[1].rstrip("/") == root]

    @memoized
    def crowded(self, tenant):
        """Whether this tenant may have met a limit on the number of sessions."""
        own = sum(place[0] == tenant for place in self.places)
        return own > limit(self.policy.max_tenant_sessions) or (
            len(self.places) > limit(self.policy.max_sessions)
        )

    @memoized
    def first_work(self, place):
        """When a session here may first have needed an agent."""
        turns = (turn.submit or turn.delegated or turn.ran for turn in self.turns_at[place])
        reloads = (call for call in self.calls_at[place] if call.op in ("reload", "reconfigure"))
        return min((fact.at for fact in (*turns, *reloads)), default=math.inf)

    @memoized
    def work_at(self, place):
        return possible_work(self, place)

    def over_by(self, turn):
        """By when a turn had certainly ended in its session."""
        seen = turn.ending.at if turn.ending else math.inf
        return min(seen, self.expiry(turn.place, turn.finished.at, 0)) if turn.finished else seen

    def certainly_exists(self, place, since, until):
        return any(s.first_seen < since and until < s.may_end for s in self.sessions_at[place])

    @memoized
    def session_of(self, agent):
        """The agent's session, if a user's call made the config that the agent has."""
        tag = agent.born.config["tag"]
        for call in self.calls_at[agent.place]:
            if call.op in ("open", "reconfigure") and call.config["tag"] == tag:
                session = self.sessions.get(call.session)
                if session and retried(self, call) and agent.born.at < session.first_seen:
                    return None  # The first attempt may have created a session that has closed.
                return session if session and session.erased_at > agent.born.at else None
        return None

    # What a fault allows.

    def harmed(self, victim, since, until, *harms):
        """Whether a fault may have done one of these harms to the victim at this time."""
        spans = self.harms.spans(victim, *harms)
        return bool(spans) and overlaps(spans, since - self.terms.slack, until)

    def erased(self, place, since, until):
        return self.harmed(place, since, until, "erases")

    def outlived_its_session(self, call):
        """Whether the call went through a handle whose session a fault may have erased."""
        opened = self.opens.get(call.handle, call)
        return self.erased((call.tenant, call.key), opened.at, ended(call))

    def may_have_died(self, agent, until):
        """Whether the agent may have been killed or abandoned by then, without closing."""
        since, allowed = agent.born.at, limit(self.policy.kill_after) - self.terms.slack
        closes_too_slowly = agent.born.config.get("close") == "slow" and allowed <= SLOW_SECONDS
        return (
            (agent.wedged is not None and agent.wedged.at <= until)
            or (closes_too_slowly and agent.stopped is not None and agent.stopped.at <= until)
            or self.harmed(agent.process, since, until, "kills", "pauses")
            or self.harmed(agent.place, since, until, "slows", "erases", "interrupts")
        )

    def may_not_start(self, place, since, until):
        """Whether a fault may have kept an agent from starting here."""
        spans = [*self.worker_faults(place), *self.harms.spans(place, "slows")]
        return overlaps(spans, since - self.terms.slack, until)

    def may_have_failed_to_start(self, place, since, until):
        """Whether an agent here was scripted not to start, or was kept from it by a fault."""
        return self.may_not_start(place, since, until) or any(
            agent.born.config.get("start") in ("fail", "hang")
            and agent.born.at <= until
            and since <= self.expiry(place, (agent.stopped or agent.born).at, self._to_fail(agent))
            for agent in self.agents_at[place]
        )

    def _to_fail(self, agent):
        return 0 if agent.stopped and not agent.wedged else self.policy.start_timeout

    # Why something may have waited. Each of these gives a list of spans.

    def user_faults(self, user):
        return self.harms.spans(user, "disconnects", "delays")

    def not_outlived(self, call, spans):
        """Leave out the faults from which a call's handle, or else its client, had recovered.

        A client gets time for its retries after a fault. That time is over as soon as a call that
        was made after the fault has succeeded.
        """
        successes = self._successes[call.client, None if call.op == "open" else call.handle]
        earlier = bisect_left(successes, (call.at,))
        served = successes[earlier - 1][1] if earlier else -math.inf
        over_at = self.harms.over_at
        return [span for span in spans if served <= over_at.get(span, math.inf)]

    @cached_property
    def _successes(self):
        """By client and handle, when each call that needed the supervisor returned, and began."""
        found = defaultdict(list)
        for call in self.all["call"]:
            if call.code == "ok" and call.op in ("submit", "report", "sessions", "inspect", "open"):
                found[call.client, call.handle].append((call.ended, call.at))
                if call.handle:
                    found[call.client, None].append((call.ended, call.at))
        for calls in found.values():
            calls.sort()
        return found

    def reconnections(self, user):
        """While the user may have been without a connection."""
        return self.harms.spans(user, "disconnects")

    def session_faults(self, place):
        return self.harms.spans(place, "suspends", "slows", "restarts")

    @memoized
    def worker_faults(self, place):
        """Faults of worker processes, except while the session's agent was in another process.

        A session that has no agent may be waiting for one from any worker. An agent that is born
        at the very instant of a fault may be the replacement of its victim, so it proves nothing.
        """
        found = []
        for fault in self.harms.faults:
            if victims := {*fault.harms.get("pauses", ()), *fault.harms.get("kills", ())}:
                elsewhere = [
                    (math.nextafter(agent.born.at, math.inf), (agent.stopped or agent.last).at)
                    for agent in self.agents_at[place]
                    if agent.process not in victims
                ]
                found += without([(fault.at, fault.until)], elsewhere)
        return found

    @memoized
    def agent_faults(self, place):
        """All the faults that may have come between a session and its agent."""
        return [*self.session_faults(place), *self.worker_faults(place)]

    def delays_of(self, agent):
        """The same for one agent, which may be in a paused process long after it was replaced."""
        return [*self.agent_faults(agent.place), *self.harms.spans(agent.process, "pauses")]

    @memoized
    def transitions(self, place):
        """While an agent here was starting or stopping, or its turn was being stopped."""
        policy, found = self.policy, []
        to_die = limit(policy.kill_after) + PROBE_SECONDS * self._a_worker_paused
        for agent in self.agents_at[place]:
            to_start = limit(policy.start_timeout) + to_die
            found.append(self._span(place, agent.born, agent.started or agent.stopped, to_start))
            if agent.started and agent.wedged and agent.wedged.at < agent.started.at:
                continue  # It had been abandoned long before it started.
            if agent.stopped:
                found.append(self._span(place, agent.stopped, agent.closed, to_die))
        for turn in self.turns_at[place]:
            if turn.stopping:
                found.append(self._span(place, turn.stopping, turn.finished, to_die))
        return found

    @memoized
    def running(self, place):
        """While a turn here was running, and had not been asked to stop."""
        return [
            self._span(place, turn.ran, turn.stopping or turn.finished, self.policy.max_turn)
            for turn in self.turns_at[place]
            if turn.ran
        ]

    def pacing(self, place, since):
        """While a reader may have held up the agent here, if that began to wait at `since`."""
        found = []
        for opened in self.opens.values():
            if (opened.tenant, opened.key) == place and role(opened) != "viewer":
                pauses = (fact for fact in self.all["pause"] if fact.handle == opened.handle)
                found += [(pause.at, pause.at + pause.seconds) for pause in pauses]
                found += self.user_faults(opened.user)
        # A client reports that it has read something up to a third of the timeout later.
        allowed = limit(self.policy.reader_timeout) * 4 / 3
        return [(a, min(b, self.expiry(place, max(a, since), allowed))) for a, b in found]

    @cached_property
    def _a_worker_paused(self):
        return any("pauses" in fault.harms for fault in self.harms.faults)

    def _span(self, place, first, last, seconds):
        if last and last.at - first.at <= limit(seconds):
            return first.at, last.at
        return first.at, min(last.at if last else math.inf, self.expiry(place, first.at, seconds))

    def time_to_answer(self, asked):
        """After how many seconds this question times out."""
        return min(limit(asked.timeout), limit(self.policy.question_timeout))

    def expiry(self, place, since, seconds, others=()):
        """The latest time by which a limit that began at `since` must have taken effect."""
        due = since + (allowed := limit(seconds) + self.terms.patience)
        for start, end in sorted([*self.agent_faults(place), *others]):
            if start <= due:
                due = max(due, end + allowed)
        return due

    def idled(self, since, until, reasons):
        """Whether something waited, with none of these reasons, for longer than it may.

        `reasons` gives the spans. It is only called if the wait was long.
        """
        patience = self.terms.patience
        if until - since <= patience:
            return False
        return any(end - start > patience for start, end in gaps(reasons(), since, until))


def ended(call):
    """When a call returned, or never."""
    return math.inf if call.ended is None else call.ended


def in_effect_by(call):
    """By when a call had done all that it ever would. One without an answer may yet take effect."""
    return math.inf if call.code in (None, "unavailable") else call.ended


def may_have_acted(call, since, until):
    return call.at <= until and since <= in_effect_by(call)
