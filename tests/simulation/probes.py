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
from remoor.actors.session.parts import agent_slot, lifecycle, turn

PHASES = {"session": lifecycle, "agent": agent_slot, "turn": turn}
"""The modules that have a table of transitions."""

hits = Counter()
"""How often each `(group, name)` has happened."""
complaints = []
"""The errors that the supervisor has logged about itself."""

ids = random.Random()
"""Each history seeds it."""

EXPECTED_ERRORS = ("agent raised", "Poison", "Injected", "store failed", "shutdown cut short")


class Injected(Exception):
    """A fault raises this to imitate a bug."""


class Poison:
    """No session has a handler for this, so its step raises."""


def token_hex(size):
    return ids.randbytes(size).hex()


def transition(key):
    return f"{key[0]}, {key[1]}"


class _Counted(dict):
    def __init__(self, group, table):
        super().__init__(table)
        self._group = group

    def __getitem__(self, key):
        hits[self._group, transition(key)] += 1
        return super().__getitem__(key)


def _counted(cause, expiry):
    def act(session, step, subject):
        hits["deadline", cause] += 1
        expiry.act(session, step, subject)

    return expiry._replace(act=act)


class Steered(Dispatcher):
    """Leaves to the loop's `pick(dispatcher)` which actors run, and for how long."""

    def __init__(self, loop, timer):
        super().__init__(loop)  # With the real timer, one seed would give different runs.
        self.loop = loop

    def run(self):
        if self._halted:
            return
        if self.loop.pick is None:
            super().run()
            return
        self.loop.pick(self)
        self._schedule()


def note_complaint(record):
    expected = any(words in record.msg for words in EXPECTED_ERRORS)
    expected = expected and "could not recover" not in record.msg
    if record.levelno >= logging.ERROR and not expected:
        complaints.append(record.msg)


class _Trap(logging.Handler):
    def emit(self, record):
        note_complaint(record)


def sweep():
    """Collect what earlier runs left. Call it between runs, while no loop is running."""
    gc.collect(1)


@contextmanager
def installed():
    """The collector is off, since finalisers that ran at its whim would make runs differ.
    Workers lose their pid and their tracebacks' paths, which would change the frames' sizes."""
    logger = logging.getLogger("remoor")
    replacements = {
        **{
            f"{module.__name__}.TRANSITIONS": _Counted(group, module.TRANSITIONS)
            for group, module in PHASES.items()
        },
        "remoor.actors.context.secrets": SimpleNamespace(token_hex=token_hex),
        "remoor.supervisor.node.Dispatcher": Steered,
        "logging.raiseExceptions": False,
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
