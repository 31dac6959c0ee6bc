"""`Settings`: the config, the report, the names and `on_disconnect` of a session.

Every owner keeps a copy of these, which is `Facts` on the wire. If the supervisor is replaced by
one with another store, or with none, an owner recreates the session from its copy.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec
from msgspec import Struct

from remoor.actors.session.handlers import handles
from remoor.actors.session.parts.attachments import Attachments, Binding
from remoor.actors.session.parts.outcomes import Outcomes
from remoor.actors.session.record import Record
from remoor.actors.session.step import Step
from remoor.actors.storage import CONFIG, REPORT
from remoor.protocol import client as c
from remoor.protocol.values import EMPTY, check_report

_decode_report = msgspec.msgpack.Decoder(dict[str, bytes]).decode

_NOTHING: Mapping[str, Any] = MappingProxyType({})
"""Most sessions have no report and no names, and share this. Both are replaced, never changed."""


class Settings(Struct):
    attachments: Attachments
    outcomes: Outcomes
    config: bytes = EMPTY
    report: Mapping[str, bytes] = _NOTHING
    names: Mapping[str, str] = _NOTHING
    """The version of each name that points here. The store decides where a name points."""
    on_disconnect: c.OnDisconnect = "detach"
    version: int = 0
    """It rises with every change."""
    inherited_version: int = -1
    """The version with which the session was loaded or recreated."""

    def facts(self, step: Step) -> c.Facts:
        parent, agent = step.identity.parent, step.identity.agent_name
        report, names = dict(self.report), dict(self.names)
        return c.Facts(self.version, self.config, report, names, self.on_disconnect, parent, agent)

    def create(self, step: Step, facts: c.Facts) -> None:
        """The names are not taken from `facts`, because each must be claimed in the store first."""
        self.version, self.config = facts.version, facts.config
        self.report, self.on_disconnect = facts.report or _NOTHING, facts.on_disconnect
        if step.identity.recreated:
            self.inherited_version = facts.version

    def merge_from_owner(self, step: Step, facts: c.Facts, with_config: bool) -> None:
        """Take the copy of an owner that is back from another supervisor, if it is the newest.

        A change that was made under this supervisor is newer than any such copy, whatever the
        versions say.
        """
        if facts.version > self.version and self.version == self.inherited_version:
            self.report, self.version = facts.report, facts.version
            if with_config:
                self.config = facts.config
            self._changed(step)
            self.inherited_version = self.version

    @handles(c.Report, "settings")
    def update_report(self, step: Step, binding: Binding, request: c.Report) -> None:
        merged = {**self.report, **request.fields}
        check_report(merged)
        self.report = merged
        self._changed(step)
        self.outcomes.complete(step, binding.peer, request)

    def set_config(self, step: Step, config: bytes) -> None:
        self.config = config
        self._changed(step)

    def set_on_disconnect(self, step: Step, on_disconnect: c.OnDisconnect) -> None:
        if on_disconnect != self.on_disconnect:
            self.on_disconnect = on_disconnect
            self._changed(step)

    def claim_name(self, name: str, name_version: str) -> None:
        """Add a name while the session is being created, which does not count as a change."""
        self.names = {**self.names, name: name_version}

    def add_name(self, step: Step, name: str, name_version: str) -> None:
        if self.names.get(name) != name_version:
            self.names = {**self.names, name: name_version}
            self._changed(step)

    def remove_name(self, step: Step, name: str, name_version: str, announce: bool) -> None:
        """Drop a name, unless it has come back under a later version."""
        if self.names.get(name) == name_version:
            self.names = {other: version for other, version in self.names.items() if other != name}
            if announce:
                self._changed(step)

    def save(self, record: Record) -> None:
        record.on_disconnect, record.version = self.on_disconnect, self.version
        if self.config != EMPTY:
            record.large[CONFIG] = self.config
        if self.report:
            record.large[REPORT] = self.report

    def load(self, record: Record, names: dict[str, str]) -> None:
        self.config, self.on_disconnect = record.large.get(CONFIG, EMPTY), record.on_disconnect
        self.report, self.names = _decode_report(record.large.get(REPORT, EMPTY)), names
        self.version = self.inherited_version = record.version

    def _changed(self, step: Step) -> None:
        self.version += 1
        facts = self.facts(step)
        for binding in self.attachments.of_owners():
            step.send(binding.peer, c.Changed(binding.handle, facts))
