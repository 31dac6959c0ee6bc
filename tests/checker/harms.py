"""What the faults of a history were allowed to do, to whom, and when."""

from tests.checker.history import ALL

FIRST_BACKOFF = 0.02
LONGEST_BACKOFF = 2
"""A client waits at most this long between two attempts to connect or to attach."""

RETRIED = ("disconnects", "restarts")
"""These harms go on after their fault has ended, until the client's next attempt."""


def names(fault, harm, victim):
    """Whether a fault may do this harm to this victim. `(tenant, None)` is any of its sessions."""
    victims = fault.harms.get(harm, ())
    if victims == ALL:
        return True
    if type(victim) is tuple and victim[1] is None:
        return any(tenant == victim[0] for tenant, _ in victims)
    return victim in victims


class Harms:
    def __init__(self, faults):
        self.faults = faults
        self.over_at = {}
        """For each span that allows for a client's retries, when its fault had ended."""
        self._found = {}

    def spans(self, victim, *harms):
        """When a fault may have been doing one of these harms to this victim."""
        if not self.faults:
            return []
        if (victim, harms) not in self._found:
            found = [span for harm in harms for _, span in self.each(victim, harm)]
            self._found[victim, harms] = found
        return self._found[victim, harms]

    def each(self, victim, harm):
        """Each fault that names the victim for this harm, and the span that the harm may last.

        A client's pause between attempts is never longer than it has been trying, so a short outage
        earns only a short allowance. Outages that follow each other closely count as one.
        """
        trying_since = end = None
        for fault in self.faults:
            if not names(fault, harm, victim):
                continue
            if harm not in RETRIED:
                yield fault, (fault.at, fault.until)
                continue
            until = fault.until
            if harm == "disconnects":  # A user whose messages are late hears of the loss late.
                for start, stop in self.spans(victim, "delays"):
                    until = max(until, stop) if start <= until else until
            if end is None or fault.at > end + LONGEST_BACKOFF:
                trying_since, end = fault.at, fault.at
            backoff = min(until - trying_since + FIRST_BACKOFF, LONGEST_BACKOFF)
            end = max(end, until + backoff)
            self.over_at[fault.at, until + backoff] = until
            yield fault, (fault.at, until + backoff)
