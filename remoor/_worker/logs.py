"""Forwards the `logging` records of a worker process to the supervisor's process."""

import json
import logging
import os
import sys
import threading
from collections import deque
from typing import Any

from remoor._worker.outbox import Uplink
from remoor._worker.scope import log_attributes
from remoor.protocol.policy import MIB
from remoor.protocol.worker import Log

MAX_BACKLOG = 8 * MIB
"""Records are dropped, and counted, while the supervisor has this much left to read."""
WARNING_WAIT = 0.1
"""How long a thread waits for its warning to be sent. Its next call may crash the process."""


class LogForwarder(logging.Handler):
    """Sends records over the link, and keeps them while there is none.

    In a forked child, and after `detach`, it prints them instead. The keeper passes that text on.
    """

    def __init__(self) -> None:
        super().__init__()
        self._printer = logging.StreamHandler()
        self._printer.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
        self._pid: int | None = os.getpid()
        self._uplink: Uplink | None = None
        self._waiting: deque[str] = deque()
        self._waiting_bytes = self._dropped = 0
        self._waiting_lock = threading.RLock()

    def install(self, levels: dict[str, int]) -> None:
        """Take the host's levels, and become this process's console for log records.

        As a handler of the root logger, this would make the agent's `logging.basicConfig` do
        nothing, and its `dictConfig` would remove us. So it stays out of the lists of handlers,
        and replaces the method that walks them.
        """
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        logging.Logger.callHandlers = lambda logger, record: self._call_handlers(logger, record)  # type: ignore[method-assign, assignment]

    def attach(self, uplink: Uplink) -> None:
        self._uplink, uplink.on_connect = uplink, self._send_waiting
        self._send_waiting()

    def detach(self) -> None:
        """Print what could not be sent, and every later record."""
        self._pid = None
        for record in self._take_waiting():
            self._printer.handle(logging.makeLogRecord(json.loads(record)))

    def emit(self, record: logging.LogRecord) -> None:
        if self._pid != os.getpid():
            self._printer.handle(record)
            return
        try:
            encoded = _encode(record)
        except Exception:
            self.handleError(record)
            return
        uplink = self._uplink
        unread = uplink.link.unacknowledged if uplink and uplink.link else 0
        with self._waiting_lock:
            first = not (self._waiting or self._dropped)
            if unread + self._waiting_bytes + len(encoded) > MAX_BACKLOG:
                self._dropped += 1
            else:
                self._waiting.append(encoded)
                self._waiting_bytes += len(encoded)
        if uplink and (first or uplink.bridge.on_loop):
            uplink.bridge.soon(self._send_waiting)
        if uplink and record.levelno >= logging.WARNING and not uplink.bridge.on_loop:
            sent = threading.Event()
            uplink.bridge.soon(sent.set)
            sent.wait(WARNING_WAIT)

    def _call_handlers(self, start: logging.Logger, record: logging.LogRecord) -> None:
        """Do as `Logger.callHandlers` does, but forward what it would print.

        A handler that prints still decides by its level and filters. If the record meets no such
        handler, it is forwarded if it reaches the root logger.
        """
        printed: list[bool] = []
        logger: logging.Logger | None = start
        while logger:
            for handler in logger.handlers:
                wanted = record.levelno >= handler.level
                if _prints(handler):
                    printed.append(wanted and bool(handler.filter(record)))
                elif wanted:
                    handler.handle(record)
            if not logger.propagate:
                break
            logger = logger.parent
        if any(printed) if printed else logger is None:
            self.emit(record)

    def _send_waiting(self) -> None:
        if self._uplink and (link := self._uplink.link):
            for record in self._take_waiting():
                link.send(Log(record))
            link.flush()  # The agent's next line may block the loop, or crash the process.

    def _take_waiting(self) -> deque[str]:
        with self._waiting_lock:
            records, dropped = self._waiting, self._dropped
            self._waiting, self._waiting_bytes, self._dropped = deque(), 0, 0
        if dropped:
            text = f"{dropped} log records were dropped, because the supervisor was behind"
            notice = logging.LogRecord("remoor", logging.WARNING, __file__, 0, text, None, None)
            records.append(_encode(notice))
        return records


def _prints(handler: logging.Handler) -> bool:
    consoles = sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__
    return isinstance(handler, logging.StreamHandler) and any(
        handler.stream is console for console in consoles
    )


def _encode(record: logging.LogRecord) -> str:
    """Return a record's attributes as JSON, with its message and its traceback as text."""
    attributes: dict[str, Any] = vars(record) | log_attributes()
    attributes.update(msg=record.getMessage(), args=None, exc_info=None)
    if record.exc_info and not record.exc_text:
        attributes["exc_text"] = logging.Formatter().formatException(record.exc_info)
    try:
        return json.dumps(attributes, default=repr)
    except (TypeError, ValueError):  # An `extra` refers to itself, or has keys that JSON lacks.
        simple = str | int | float | None
        return json.dumps(
            {k: v if isinstance(v, simple) else repr(v) for k, v in attributes.items()}
        )
