"""Saving an agent's state, and going back to the last good one when it cannot be saved."""

import logging
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import Any

from remoor._worker.state_encoding import MAX_CHANGES, decode, encode
from remoor.protocol.encoding import SCALARS, show_key
from remoor.protocol.errors import RemoorError

MAX_RESTORED_IN_PLACE = 256
"""How many members of a state's dicts, the shallowest first, a rollback puts back as objects."""

_NAME = "session.state"

_Path = tuple[Any, ...]

# Not `remoor._log`, because importing structlog would slow the start of every worker.
_log = logging.getLogger("remoor")


class StateSaver:
    """Encodes the state of one agent, and remembers the last one that could be encoded.

    `limit` is the most bytes that a state may take. `key` and `tenant` name the session in the log.
    """

    def __init__(self, limit: int, key: str, tenant: str) -> None:
        self._limit = limit
        self._key = key
        self._tenant = tenant
        self._last_good: tuple[bytes, dict[_Path, Any]]
        self._warned: frozenset[tuple[Any, type]] = frozenset()

    def load(self, data: bytes) -> dict[str, Any]:
        """Decode the stored state with which the agent starts."""
        state: dict[str, Any] = decode(data)
        self._last_good = data, _objects_in(state)
        return state

    def encode(self, state: object) -> bytes:
        """Encode a state, which becomes the last good one.

        Raises `invalid` or `too_large`, naming the key. Warns of types that will not be kept.
        """
        if not isinstance(state, dict):
            raise RemoorError("invalid", f"{_NAME} must stay a dict")
        try:
            data, changes = encode(state, _NAME, self._limit)
            if len(data) > self._limit:
                raise self._too_large(state, len(data))
        except RemoorError as exc:
            raise RemoorError(exc.code, f"{_NAME} cannot be saved: {exc.message}") from None
        self._last_good = data, _objects_in(state)
        new = [text for change, text in changes.items() if change not in self._warned]
        if new and len(self._warned) < MAX_CHANGES:
            self._warned = self._warned.union(changes)
            self._warn("state has types that will change when it is loaded", "; ".join(new))
        return data

    def agent_started(self, state: object) -> None:
        """Count what the agent's constructor and `start` put in the state as good, if it is.

        They do not run again after a rollback, so a rollback must not undo their work.
        """
        with suppress(RemoorError):
            self.encode(state)

    def roll_back(self, reason: RemoorError) -> dict[str, Any]:
        """Give the last good state, made of the same dicts, lists and sets as it was then.

        An agent often keeps a reference, as in `self.notes = state.setdefault("notes", [])`.
        If the state got a new list instead, nothing that the agent appended later would be saved.
        """
        self._warn("state rolled back", reason.message)
        data, objects = self._last_good
        state: dict[str, Any] = self._restore(decode(data), (), objects)
        self._last_good = data, _objects_in(state)
        return state

    def _restore(self, saved: Any, path: _Path, objects: dict[_Path, Any]) -> Any:
        if path not in objects:
            return saved
        live = objects[path]
        if self._is_unchanged(live, saved):
            return live
        if isinstance(live, dict) and isinstance(saved, dict):
            members = {key: self._restore(saved[key], (*path, key), objects) for key in saved}
            live.clear()
            live.update(members)
        elif isinstance(live, list | deque) and isinstance(saved, list):
            live.clear()
            live.extend(saved)
        elif isinstance(live, set) and isinstance(saved, set):
            live.clear()
            live.update(saved)
        else:
            return saved
        return live

    def _is_unchanged(self, live: Any, saved: Any) -> bool:
        try:
            return self._bytes_of(live) == self._bytes_of(saved)
        except RemoorError:
            return False

    def _bytes_of(self, value: Any) -> bytes:
        return encode(value, _NAME, self._limit)[0]

    def _too_large(self, state: dict[Any, Any], size: int) -> RemoorError:
        largest, _ = max(list(state.items()), key=lambda item: len(self._bytes_of(item[1])))
        return RemoorError(
            "too_large",
            f"its {size} bytes are over max_message_bytes ({self._limit}), and its largest member"
            f" is {_NAME}[{show_key(largest)}]",
        )

    def _warn(self, event: str, detail: str) -> None:
        _log.warning("%s key=%r tenant=%r detail=%r", event, self._key, self._tenant, detail)


def _objects_in(state: dict[Any, Any]) -> dict[_Path, Any]:
    """The state and the objects that its dicts hold, each under the keys that lead to it."""
    objects: dict[_Path, Any] = {(): state}
    dicts: deque[_Path] = deque([()])
    room = MAX_RESTORED_IN_PLACE
    while dicts and room:
        path = dicts.popleft()
        for key, member in list(islice(objects[path].items(), room)):
            room -= 1
            if type(member) not in SCALARS:
                objects[*path, key] = member
                if isinstance(member, dict):
                    dicts.append((*path, key))
    return objects
