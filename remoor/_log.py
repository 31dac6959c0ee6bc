"""The supervisor's log, and the records that it passes on from workers.

Everything goes through the standard `logging` module, so a host that embeds remoor decides where
it ends up. Our own events are written with structlog to the logger named `remoor`.
"""

import json
import logging
import traceback
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any

import structlog

from remoor._text import printable


def _render(_logger: object, _level: str, fields: MutableMapping[str, Any]) -> str:
    event, exception = fields.pop("event"), fields.pop("exception", None)
    line = " ".join([event, *(f"{name}={value!r}" for name, value in fields.items())])
    return _indent_after(line, (exception or "").splitlines())


def _indent_after(first: str, others: list[str]) -> str:
    """Join lines so that users' text in the later ones cannot pass for another record."""
    return "\n    ".join([first, *map(printable, others)])


@contextmanager
def _never_raising() -> Iterator[None]:
    """Report an exception from the host's filters or handlers, and go on.

    The standard library lets such an exception reach the caller. Our callers are in the middle of
    a commit or of a worker's death, which must not be left half done.
    """
    try:
        yield
    except Exception:
        if logging.raiseExceptions:
            with suppress(OSError, ValueError):  # Standard error may be closed.
                traceback.print_exc()


class _Logger(structlog.stdlib.BoundLogger):
    def _proxy_to_logger(
        self, method_name: str, event: str | None = None, *event_args: str, **event_kw: Any
    ) -> None:
        with _never_raising():
            super()._proxy_to_logger(method_name, event, *event_args, **event_kw)


log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("remoor"),
    processors=[structlog.stdlib.filter_by_level, structlog.processors.format_exc_info, _render],
    wrapper_class=_Logger,
    context_class=dict,
).bind()


def logger_levels() -> dict[str, int]:
    """Return the level of the root logger, under "", and of every logger that has one."""
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    return {
        name: logger.level
        for name, logger in loggers.items()
        if isinstance(logger, logging.Logger) and (logger.level or not name)
    }


def handle_worker_record(encoded: str) -> None:
    """Give a record from a worker process to this process's logger of the same name.

    The worker has applied the loggers' levels already, including any that the agent has set.
    """
    with _never_raising():
        record = logging.makeLogRecord(json.loads(encoded))
        if record.levelno > logging.root.manager.disable:
            logging.getLogger(record.name).handle(record)


class Formatter(logging.Formatter):
    """The format of `remoor serve`. It names the logger, session and turn of an agent's record."""

    def format(self, record: logging.LogRecord) -> str:
        first, *others = super().format(record).split("\n")
        if record.name == "remoor":  # `_render` has indented these already.
            others = [line.removeprefix("    ") for line in others]
        else:
            first = f"{record.name}: {first}"
        if key := getattr(record, "remoor_session", None):
            tenant, turn = (getattr(record, f"remoor_{name}", None) for name in ("tenant", "turn"))
            if record.name != "remoor":  # Our own records name their session already.
                first += f" key={key!r} tenant={tenant!r}"
            first += f" turn={turn!r}"
        head = f"{self.formatTime(record)} {record.levelname} {first}"
        return _indent_after(printable(head), others)
