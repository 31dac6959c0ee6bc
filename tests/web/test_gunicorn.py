"""The app in four workers of a real gunicorn, in front of a `remoor serve` that is replaced."""

import asyncio
import socket
import sys
from contextlib import ExitStack, asynccontextmanager

import httpx
import psutil
import pytest

import remoor
from tests.cli.running import User
from tests.support.processes import descendants, environment
from tests.support.waiting import until
from tests.web.agents import counted
from tests.web.support import as_ws, bearer, events, refusal

pytestmark = [pytest.mark.long, pytest.mark.timeout(240)]

APP = """
import os

import remoor
import remoor.web


def auth(request):
    user = request.headers.get("authorization", "").removeprefix("Bearer ")
    return remoor.Grant("shop", user=user, prefix=f"{user}/") if user in ("ann", "bob") else None


web = remoor.web.app(os.environ["SUPERVISOR"], auth=auth)


async def app(scope, receive, send):
    async def send_with_pid(message):
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (b"worker", b"%d" % os.getpid())]
        await send(message)

    await web(scope, receive, send_with_pid)
"""
CHAT = "/v1/sessions/ann%2Fchat"
WORKERS = 4


@asynccontextmanager
async def gunicorn(folder, address, *options):
    (folder / "front.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "gunicorn", "front:app", f"--workers={WORKERS}", *options),
            *(f"--bind=fd://{listening.fileno()}", "--graceful-timeout=5", "--timeout=120"),
            cwd=folder,
            env=environment() | {"SUPERVISOR": address, "HOME": str(folder)},
            pass_fds=[listening.fileno()],
        )
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            process.terminate()
            await process.wait()


async def ask_every_worker(http, path):
    """Return each worker's response. One that has answered is paused, so another must be next."""
    responses = []
    with ExitStack() as paused:
        for _ in range(WORKERS):
            responses.append(await http.get(path))
            worker = psutil.Process(int(responses[-1].headers["worker"]))
            assert worker.pid in descendants()
            worker.suspend()
            paused.callback(worker.resume)
            await until(lambda worker=worker: worker.status() == psutil.STATUS_STOPPED)
    assert len({response.headers["worker"] for response in responses}) == WORKERS
    return responses


async def submit_until(http, enough):
    """Submit numbered turns. On a busy machine a restart may outlast a request's patience."""
    number = 0
    while not enough.is_set():
        body = {"input": number, "id": f"turn-{number}"}
        response = await http.post("/v1/sessions/ann%2Fnumbers/turns", json=body)
        assert response.status_code in (202, 429, 503)
        number += response.status_code == 202
        await asyncio.sleep(0.05)
    return number


async def follow(http, outputs):
    """Read a turn's outputs, and resume as an `EventSource` would."""
    cursor = "start"
    while True:
        async with http.stream("GET", f"{CHAT}/events", params={"after": cursor}) as response:
            assert response.status_code in (200, 503)
            async for event in events(response):
                cursor = event["cursor"]
                if event["kind"] == "output":
                    outputs.append(event["data"])
                elif event["kind"] == "turn_ended":
                    return event["data"]


@pytest.mark.parametrize(
    "options", ["--worker-class=uvicorn.workers.UvicornWorker", "--worker-class=asgi --preload"]
)
async def test_four_workers_serve_through_a_crash_and_a_handoff(socket_folder, options):
    address = f"ipc://{socket_folder}/socket"
    arguments = ("tests.web.agents:talk", "--listen", address, "--workers", "1")
    no_reuse = httpx.Limits(max_keepalive_connections=0)
    with User(socket_folder) as operator:
        first = operator.serve(*arguments)
        async with (
            gunicorn(socket_folder, address, *options.split()) as url,
            httpx.AsyncClient(
                base_url=url, headers=bearer("ann"), timeout=90, limits=no_reuse, trust_env=False
            ) as http,
        ):
            assert {r.status_code for r in await ask_every_worker(http, "/readyz")} == {200}
            client = await remoor.connect(as_ws(url), token="ann", timeout=90)
            turn = await (await client.open("ann/chat")).submit(f"count {socket_folder}/enough")
            streamed, enough = [], asyncio.Event()

            async def stream_goes_on():
                before = len(streamed)
                await until(lambda: len(streamed) > before + 200, timeout=90)

            async with client, asyncio.TaskGroup() as group:
                ended = group.create_task(follow(http, streamed))
                submitted = group.create_task(submit_until(http, enough))
                await stream_goes_on()
                first.kill()
                await asyncio.to_thread(first.wait)
                assert refusal(await http.get("/readyz")) == (503, "unavailable")
                second = await asyncio.to_thread(operator.serve, *arguments)
                await stream_goes_on()
                await asyncio.to_thread(operator.serve, *arguments, "--handoff")
                assert await asyncio.to_thread(second.wait) == 0
                await stream_goes_on()
                enough.set()
                (socket_folder / "enough").touch()
                relayed = [output async for output in turn.outputs()]

            assert "".join(streamed) == "".join(relayed) == counted(ended.result()["value"])
            for response in await ask_every_worker(
                http, "/v1/sessions/ann%2Fnumbers/turns?last=9999"
            ):
                turns = [(turn["input"], turn["user"]) for turn in response.json()]
                assert turns == [(number, "ann") for number in range(submitted.result())]
            assert refusal(await http.get(CHAT, headers=bearer("bob"))) == (404, "not_found")
            assert refusal(await http.get(CHAT, headers=bearer("eve"))) == (401, "unauthorized")
