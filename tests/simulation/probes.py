"""What the simulator puts in place while it runs: counters, a shuffled dispatcher, a log trap."""

import gc
import logging
import random
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from remoor.actors.runtime import Dispatcher
from remoor.actors.session.expiry import EXPIRIES
from remoor.actors.session.phases import AGENT, SESSION

hits = Counter()
"""How often each `(group, name)` has happened."""
complaints = []
"""The errors that the supervisor has logged about itself."""

ids = random.Random()
"""Each history seeds it."""

EXPECTED_ERRORS = ("agent raised", "Poison", "store failed", "shutdown cut short")


class Poison:
    """No session has a handler for this, so its step raises."""


def token_hex(size):
    return ids.randbytes(size).hex()


def transition(key):
    return f"{key[0] or 'none'}, {key[1]}"


class _Counted(dict):
    def __init__(self, group, table):
        super().__init__(table)
        self._group = group

    def __getitem__(self, key):
        hits[self._group, transition(key)] += 1
        return super().__getitem__(key)


def _counted(cause, expiry):
    def act(session, subject):
        hits["deadline", cause] += 1
        expiry.act(session, subject)

    return expiry._replace(act=act)


class Steered(Dispatcher):
    """Leaves to the loop's `pick(dispatcher)` which actors run, and for how long."""

    def __init__(self, soon):
        super().__init__(soon)
        self.loop = soon.__self__

    def run(self):
        if self._halted:
            return
        if self.loop.pick is None:
            super().run()
            return
        self.loop.pick(self)
        self._scheduled = bool(self.ready)
        if self._scheduled:
            self._soon(self.run)


class _Trap(logging.Handler):
    def emit(self, record):
        if not any(expected in record.msg for expected in EXPECTED_ERRORS):
            complaints.append(record.msg)


def sweep():
    """Collect what earlier runs left. Call it between runs, while no loop is running."""
    gc.collect(1)


@contextmanager
def installed():
    """The collector is off, since finalisers that ran at its whim would make runs differ.
    Workers lose their pid and their tracebacks' paths, which would change the frames' sizes."""
    logger = logging.getLogger("remoor")
    replacements = {
        "remoor.actors.session.state.SESSION": _Counted("session", SESSION),
        "remoor.actors.session.agent.AGENT": _Counted("agent", AGENT),
        "remoor.actors.world.secrets": SimpleNamespace(token_hex=token_hex),
        "remoor.supervisor.node.Dispatcher": Steered,
        "remoor._worker.worker.os": SimpleNamespace(getpid=lambda: 1),
        "remoor._worker.host.traceback": SimpleNamespace(format_exception=lambda exc: [repr(exc)]),
    }
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        stack.enter_context(patch.dict(EXPIRIES, {c: _counted(c, e) for c, e in EXPIRIES.items()}))
        stack.enter_context(patch.multiple(logger, handlers=[_Trap()], propagate=False))
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        gc.disable()
        stack.callback(gc.enable)
        yield
