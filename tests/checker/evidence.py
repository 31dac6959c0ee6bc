"""A history's facts, sorted for the questions that the promises ask of them."""

import math
from collections import defaultdict
from dataclasses import dataclass

from remoor import Policy
from tests.checker.history import History

AFTERMATH = 10
"""For how long after a fault its harm may still show: a backoff, a ping, a successor's wait."""


@dataclass(frozen=True)
class Terms:
    """`slack` bounds a message's delay outside faults. Real machines have no such bound: with
    None, nothing that a slow machine could cause counts as a violation."""

    policy: Policy
    durable: bool
    slack: float | None = None


def grouped(facts, field):
    groups = defaultdict(list)
    for fact in facts:
        groups[getattr(fact, field)].append(fact)
    return groups


class Evidence:
    def __init__(self, history: History, terms: Terms):
        self.terms, self.policy = terms, terms.policy
        self.facts = history.facts
        self.all = grouped(history.facts, "kind")
        self.calls = grouped(self.all["call"], "op")
        self.submits = {call.token: call for call in self.calls["submit"]}
        self.by_turn = {call.turn: call for call in self.calls["submit"] if call.code == "ok"}
        self.read = grouped(self.all["event"], "reader")
        self.replaced = any("memory" in fault.harms for fault in self.all["fault"])

        self.logs = defaultdict(dict)
        """For each incarnation, its events as first seen, by seq."""
        self.disputes = []
        for event in filter(self.is_logged, self.all["event"]):
            first = self.logs[event.session].setdefault(event.seq, event)
            if (first.what, first.turn, first.data) != (event.what, event.turn, event.data):
                self.disputes.append((first, event))

        self.endings = defaultdict(list)
        """For each token, every sight of how its turn ended: `(time, status, value, error)`."""
        for fact in self.all["outcome"]:
            self.endings[fact.token].append((fact.at, fact.status, fact.value, fact.error))
        for event in self.all["event"]:
            if event.what == "turn_ended" and event.turn in self.by_turn:
                ending = (event.at, *(event.data[part] for part in ("status", "value", "error")))
                self.endings[self.by_turn[event.turn].token].append(ending)

    def is_logged(self, event):
        """A client makes up gaps, and the end of a turn whose supervisor's store is gone."""
        made_up = event.what == "turn_ended" and self.is_orphaned(event.data["error"])
        return event.what != "gap" and not made_up

    def is_orphaned(self, error):
        return self.replaced and "does not know this turn" in (error or "")

    def ordered_logs(self):
        return ([log[seq] for seq in sorted(log)] for log in self.logs.values())

    def harmed(self, since, until, *harms):
        """Whether a fault with one of these harms, or a slow machine, may explain something."""
        if self.terms.slack is None and harms not in (("memory",), ("session",)):
            return True
        if "agents" in harms and any(self._near(w, 0, since, until) for w in self.all["wedged"]):
            return True
        return any(
            self._near(fault, fault.lasts, since, until) and not set(harms).isdisjoint(fault.harms)
            for fault in self.all["fault"]
        )

    def _near(self, fact, lasts, since, until):
        return fact.at <= until and since <= fact.at + lasts + AFTERMATH


def may_have_acted(call, since, until):
    """Whether a call can have taken effect in this span. One without an answer may yet."""
    if call.code in (None, "unavailable"):
        return call.at <= until
    return call.at <= until and since <= call.ended


def limit(seconds):
    return math.inf if seconds is None else seconds
