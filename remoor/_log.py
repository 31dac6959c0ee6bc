"""structlog over the standard `remoor` logger, so that an embedding host stays in charge."""

import logging
from collections.abc import MutableMapping
from typing import Any

import structlog

from remoor._text import printable


def _render(_logger: object, _level: str, fields: MutableMapping[str, Any]) -> str:
    """One line; a traceback follows it, indented so that it cannot pass for another line."""
    event, traceback = fields.pop("event"), fields.pop("exception", None)
    line = " ".join([event, *(f"{name}={value!r}" for name, value in fields.items())])
    return "\n    ".join([line, *map(printable, (traceback or "").splitlines())])


log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("remoor"),
    processors=[structlog.stdlib.filter_by_level, structlog.processors.format_exc_info, _render],
    wrapper_class=structlog.stdlib.BoundLogger,
    context_class=dict,
).bind()
