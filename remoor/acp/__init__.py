"""The Agent Client Protocol, both ways: host an ACP agent, and be one for an editor."""

from remoor.protocol.errors import missing_extra

try:
    import acp  # noqa: F401
except ImportError:
    raise missing_extra("the Agent Client Protocol", "acp") from None

from remoor.acp._front import serve, serve_stdio
from remoor.acp._host import agent

__all__ = ["agent", "serve", "serve_stdio"]
