"""A request changes nothing and hides nothing that its method and its caller do not expect."""

import asyncio
import threading

import remoor.web
from tests.support.checks import first
from tests.web.support import hosting, http_client, refusal, supervise


async def test_a_plain_auth_function_leaves_the_loop_running():
    loop, ran = asyncio.get_running_loop(), threading.Event()

    def auth(request):
        loop.call_soon_threadsafe(ran.set)
        return "acme" if ran.wait(5) else None

    async with (
        supervise() as supervisor,
        hosting(remoor.web.app(supervisor, auth=auth)) as url,
        http_client(url) as http,
    ):
        assert (await http.get("/v1/sessions")).status_code == 200


async def test_a_refused_post_has_its_status_even_if_it_accepts_an_event_stream():
    async with supervise() as supervisor, supervisor.connect("acme") as client:
        await first(await (await client.open("chat")).submit("ask so?"), "question")
        async with http_client(supervisor.addresses[0]) as http:
            response = await http.post(
                "/v1/sessions/chat/turns",
                json={"input": "more", "if_busy": "reject"},
                headers={"accept": "application/json, text/event-stream"},
            )
    assert refusal(response) == (409, "busy")


async def test_head_on_the_events_neither_creates_a_session_nor_ends_one():
    async with supervise() as supervisor, supervisor.connect("acme") as client:
        await client.open("brief", role="caller", on_disconnect="close")
        async with http_client(supervisor.addresses[0]) as http:
            assert (await http.head("/v1/sessions/missing/events")).status_code == 404
            assert (await http.head("/v1/sessions/brief/events")).status_code == 200
        assert [info.key for info in await client.sessions()] == ["brief"]
