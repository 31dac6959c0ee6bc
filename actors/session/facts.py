"""What owners keep of a session, so that they can recreate it: config, report and names."""

from remoor.actors.messages import From
from remoor.actors.session.state import Binding, Session
from remoor.protocol.client import Changed, Facts, Report
from remoor.protocol.values import check_report

MAX_REPORTERS = 256
"""Clients whose last report is remembered, so that a retry cannot undo a later one."""


def of(s: Session) -> Facts:
    return Facts(s.version, s.config, dict(s.report), dict(s.names), s.on_disconnect, s.parent)


def changed(s: Session) -> None:
    s.version += 1
    s.dirty = True
    for binding in s.bindings.values():
        if binding.role == "owner":
            s.send(binding.peer, Changed(binding.handle, of(s)))


def reasserted(s: Session, facts: Facts) -> None:
    """An owner is back from another supervisor. Its facts count only if they are the newest."""
    if facts.version > s.version == s.inherited:
        s.report, s.version = facts.report, facts.version
        if s.agent is None:
            s.config = facts.config
        changed(s)
        s.inherited = s.version


def report(s: Session, binding: Binding, asker: From, m: Report) -> None:
    client = asker.peer.client
    if m.id > s.reporters.get(client, -1):
        merged = s.report | m.fields
        check_report(merged)
        s.report = merged
        s.reporters.pop(client, None)
        s.reporters[client] = m.id
        if len(s.reporters) > MAX_REPORTERS:
            del s.reporters[next(iter(s.reporters))]
        changed(s)
    s.done(asker)
