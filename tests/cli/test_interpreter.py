"""What `remoor serve` changes in the interpreter, and that no garbage is kept for good."""

import gc
import sys
import weakref

from remoor._cli import interpreter
from tests.support.waiting import until


class Cycle:
    def __init__(self):
        self.itself = self


async def test_survivors_are_skipped_by_the_next_collection_and_are_collected_later(monkeypatch):
    monkeypatch.setattr(interpreter, "MIN_INTERVAL_SECONDS", 0)
    before = sys.getswitchinterval(), list(gc.callbacks)
    with interpreter.short_pauses():
        assert sys.getswitchinterval() < before[0]
        survivor = Cycle()
        reference = weakref.ref(survivor)
        gc.collect()
        del survivor
        gc.collect()
        assert reference() is not None
        await until(lambda: reference() is None)
    assert (sys.getswitchinterval(), gc.callbacks) == before and gc.get_freeze_count() == 0
