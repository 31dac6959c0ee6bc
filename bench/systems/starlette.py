"""Plain Starlette servers of server-sent events, on the HTTP parser and the loop that remoor uses.

Alone, the agent runs in the stream's handler: there is no log, no resuming and no isolation. With
Redis, the agent appends each token to a Redis stream and the handler follows that, which is the
usual way to let a page resume. Redis then keeps an append-only file.
"""

import asyncio
import contextlib
import json
import socket
import sys
from collections.abc import AsyncIterator

import uvicorn
import uvloop
from redis.asyncio import Redis
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from bench import processes
from bench.agent import chat
from bench.systems import announce
from bench.trial import Server, Trial, until

MAX_CONNECTIONS = 10_000


def app(redis: Redis | None) -> Starlette:
    agents = set()

    async def append_tokens(redis: Redis, key: str) -> None:
        async for token in chat():
            await redis.xadd(key, {"data": json.dumps(token)})

    async def follow(redis: Redis, key: str) -> AsyncIterator[bytes]:
        last = b"0"
        while True:
            for _, entries in await redis.xread({key: last}, block=4000):
                last = entries[-1][0]
                yield b"".join(b"id: %b\ndata: %b\n\n" % (id, e[b"data"]) for id, e in entries)

    async def run_agent() -> AsyncIterator[str]:
        async for token in chat():
            yield f"data: {json.dumps(token)}\n\n"

    async def submit(request: Request) -> Response:
        if redis:
            agents.add(asyncio.create_task(append_tokens(redis, request.path_params["key"])))
        return Response(status_code=202)

    async def events(request: Request) -> Response:
        blocks = follow(redis, request.path_params["key"]) if redis else run_agent()
        return StreamingResponse(blocks, media_type="text/event-stream")

    turns = Route("/v1/sessions/{key}/turns", submit, methods=["POST"])
    return Starlette(routes=[turns, Route("/v1/sessions/{key}/events", events)])


async def serve(redis_path: str | None = None) -> None:
    redis = None
    if redis_path:
        redis = Redis(unix_socket_path=redis_path, max_connections=MAX_CONNECTIONS)
    config = uvicorn.Config(app(redis), http="h11", log_level="error", timeout_graceful_shutdown=1)
    with socket.create_server(("127.0.0.1", 0), backlog=MAX_CONNECTIONS) as listener:
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}")
        await uvicorn.Server(config).serve([listener])


def alone(trial: Trial) -> contextlib.AbstractAsyncContextManager[Server]:
    return trial.server("server", __name__)


@contextlib.asynccontextmanager
async def with_redis(trial: Trial) -> AsyncIterator[Server]:
    path = trial.folder / "redis"
    redis = await asyncio.create_subprocess_exec(
        *("redis-server", "--port", "0", "--unixsocket", path, "--appendonly", "yes", "--save", ""),
        cwd=trial.folder,
        preexec_fn=processes.die_with_parent,
    )
    try:
        await until(path.exists)
        async with trial.server("server", __name__, str(path)) as server:
            yield server
    finally:
        redis.terminate()
        await redis.wait()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
