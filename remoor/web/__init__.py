"""A supervisor over HTTP: REST, server-sent events, a WebSocket, metrics and a console.

`app(supervisor)` gives an ASGI app to serve or mount, and `Metrics` a Prometheus collector. Nothing
here knows how a session works. A REST request is served through an ordinary client, and
a WebSocket is handed to the supervisor like any other connection, so all follow the same rules.

    _app        builds the app, and checks each request's `Host` and `Origin`
    _access     authenticates a request
    _backend, _remote   the supervisor as the app sees it: in this process, or in another
    _routes     the table of REST routes, and their handlers
    _endpoint   runs one handler: authenticate, parse, connect, answer
    _calls      what a handler is given
    _stream     a session's events as server-sent events
    _stream_writer  writes any stream of events to a reader that may be slow
    _stream_memory  bounds what all those streams hold of large events
    _front_ends     the routes for the AI SDK, AG-UI and CopilotKit
    _converter, _convert    large bodies and values, converted without a stall
    _socket     the WebSocket, as a channel
    _json, _metrics             JSON bodies, and `/metrics`
    _schema, _schema_rules      the OpenAPI document
    _pages, static/             the console and the browser client
    listening   the HTTP server for `listen="http://..."`
    _connection the limits on one of that server's connections
    _scheduler  spreads the work of many clients over passes of the event loop
"""

from importlib.util import find_spec

from remoor.protocol.errors import missing_extra

if not all(map(find_spec, ("prometheus_client", "starlette", "uvicorn", "websockets"))):
    raise missing_extra("serving HTTP", "web")

from remoor.web._app import app
from remoor.web._metrics import Metrics

__all__ = ["Metrics", "app"]
