"""`RecordedSteers`: gives a later attempt the steered inputs that an earlier one took."""

from collections.abc import Callable
from typing import Any

from remoor._worker.callbacks import Callbacks
from remoor._worker.durable.records import Records
from remoor._worker.outbox import Outbox
from remoor._worker.steers import Steers
from remoor._worker.step_scope import Scope
from remoor.protocol.values import pack, unpack


class RecordedSteers(Steers):
    """Calls of `steering()` are matched with their records by count, and so are the callback's.

    `scope` returns the scope of the running code. `record` stores a record under a key, along with
    the ids of the steers that it takes.
    """

    def __init__(
        self,
        outbox: Outbox,
        callbacks: Callbacks,
        records: Records,
        scope: Callable[[], Scope],
        record: Callable[[str, bytes, list[str]], object],
    ) -> None:
        super().__init__(outbox, callbacks)
        self._records = records
        self._scope = scope
        self._record = record
        self.callback_count = 0
        """How many inputs the callback has been given since the last checkpoint."""

    @property
    def ignored(self) -> list[str]:
        """The steers that are on offer, and that no callback would take."""
        return [id for id in self._offers if not (self.callback and self._is_for_callback(id))]

    def start_over(self, records: Records) -> None:
        """Count from zero again, because a checkpoint has dropped the earlier records."""
        self._records, self.callback_count = records, 0

    def may_have_any(self) -> bool:
        return True  # Every call must be counted.

    def take_all(self) -> list[Any]:
        """A call that found nothing is not recorded, so polling for steers costs no records."""
        scope = self._scope()
        key = scope.next_key("steering")
        if recorded := self._records.reach(key):
            return [unpack(input) for input in unpack(recorded)]
        if self._records.is_replaying(scope.key) or not self._offers:
            return []
        return [unpack(input) for input in self._take_and_record(key, list(self._offers))]

    def _has_next(self) -> bool:
        return super()._has_next() or bool(self._records.get(f"on_steer:{self.callback_count}"))

    def _take_next(self) -> Any:
        key = f"on_steer:{self.callback_count}"
        self.callback_count += 1
        if recorded := self._records.get(key):
            return unpack(unpack(recorded)[0])
        return unpack(self._take_and_record(key, [self._next_for_callback()])[0])

    def _take_and_record(self, key: str, steers: list[str]) -> list[bytes]:
        inputs = [self._offers.pop(steer) for steer in steers]
        self._taken.update(steers)
        self._record(key, pack(inputs), steers)
        return inputs
