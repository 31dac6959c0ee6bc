"""`Records`: what the attempts of a turn have recorded since its last checkpoint."""

from collections.abc import Iterable

from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import MIB
from remoor.protocol.worker import StepRecord

MAX_RECORDS = 10_000
MAX_RECORD_BYTES = 64 * MIB


class Records:
    """Besides the records, this knows which scopes are still replaying.

    What a scope emitted before its last record has been shown, and stands. So the scope's outputs
    are dropped until it reaches that record again, or makes a new one. A record inside a step also
    counts for the scopes around it, which are replaying until they reach that step. Otherwise what
    they emitted before the step would be emitted again after the step's own outputs.
    """

    def __init__(self, records: Iterable[StepRecord] = ()) -> None:
        self._data: dict[str, bytes] = {}
        self._size = 0
        self._replaying_until: dict[str, str] = {}
        """For the key of each scope that is replaying, the key of the call that will end that."""
        for record in records:
            self._put(record.key, record.data)
            key = record.key
            while key.startswith("/"):
                scope = _scope_of(key)
                self._replaying_until[scope], key = key, scope

    def get(self, key: str) -> bytes | None:
        return self._data.get(key)

    def reach(self, key: str) -> bytes | None:
        """Note that the attempt has got as far as this key, and return its record if it has one."""
        scope = _scope_of(key)
        if self._replaying_until.get(scope) == key:
            del self._replaying_until[scope]
        return self._data.get(key)

    def add(self, key: str, data: bytes) -> None:
        self._put(key, data)
        if key.startswith("/"):
            self._replaying_until.pop(_scope_of(key), None)

    def is_replaying(self, scope: str) -> bool:
        return scope in self._replaying_until

    def check_room(self) -> None:
        if len(self._data) >= MAX_RECORDS or self._size >= MAX_RECORD_BYTES:
            raise RemoorError(
                "capacity",
                f"a turn may have {MAX_RECORDS} records or {MAX_RECORD_BYTES // MIB} MiB of them;"
                " call turn.checkpoint() now and then",
            )

    def _put(self, key: str, data: bytes) -> None:
        self._data[key] = data
        self._size += len(key) + len(data)


def _scope_of(key: str) -> str:
    return key.rpartition("/")[0]
