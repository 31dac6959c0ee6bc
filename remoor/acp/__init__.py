"""The Agent Client Protocol (ACP), in both directions.

`agent(command)` hosts an ACP program as a remoor agent, so that its turns outlive any editor.
`serve` and `serve_stdio` make a supervisor look like an ACP agent to an editor. Both are built on
remoor's public interface, and either can be used without the other.

    _host, _program            hosting: the agent class, and the process that it runs
    _conversation, _settings   hosting: the session and the mode that each new process gets back
    _server, _feed             serving: the editor's requests, and a session's events as updates
    _changes, _probe           serving: changes of mode and config; capabilities and logins
    _tool_calls                serving: the ids of the calls that an editor has been shown
    _content                   translation between remoor's values and ACP's
    _lines                     JSON-RPC messages over a pair of streams
"""

from remoor.protocol.errors import missing_extra

try:
    import acp  # noqa: F401
except ImportError:
    raise missing_extra("the Agent Client Protocol", "acp") from None

from remoor.acp._host import agent
from remoor.acp._server import serve, serve_stdio

__all__ = ["agent", "serve", "serve_stdio"]
