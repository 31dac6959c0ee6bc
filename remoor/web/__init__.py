"""A supervisor over HTTP: REST, server-sent events, a WebSocket, metrics and a console."""

from importlib.util import find_spec

from remoor.protocol.errors import missing_extra

if not all(map(find_spec, ("prometheus_client", "starlette", "uvicorn", "websockets"))):
    raise missing_extra("serving HTTP", "web")

from remoor.web._app import app
from remoor.web._metrics import Metrics

__all__ = ["Metrics", "app"]
