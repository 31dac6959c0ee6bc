"""remoor: a session supervisor for Python agent runtimes."""

from remoor.protocol.errors import RemoorError, TurnError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy

__all__ = ["Grant", "Policy", "RemoorError", "TurnError"]
