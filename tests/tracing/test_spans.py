"""Turns and steps as spans, with the real OpenTelemetry SDK in real workers."""

import asyncio
import json
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider

import remoor
import remoor.web
from tests.support.processes import environment
from tests.support.waiting import until
from tests.tracing.traced import PARENT_ID, TRACE_ID, TRACEPARENT, read_spans
from tests.web.support import TOKEN, hosting, http_client

pytestmark = pytest.mark.long

ANN = remoor.Grant("acme", user="ann", errors=False)
tracer = TracerProvider().get_tracer("the client")


@pytest.fixture
def supervise(socket_folder, monkeypatch):
    monkeypatch.setenv("SPANS", str(socket_folder))
    return lambda workers=1, **policy: remoor.Supervisor(
        {"lead": "tests.tracing.traced:lead", "helper": "tests.tracing.traced:helper"},
        lifespan="tests.tracing.traced:lifespan",
        workers=workers,
        listen=["http://127.0.0.1:0", f"ipc://{socket_folder}/socket"],
        auth={TOKEN: ANN},
        store=socket_folder / "store.db",
        policy=remoor.Policy(drain=0, **policy),
    )


def below(spans, parent_id):
    """The tree under a span, as nested pairs of a name and its children."""
    children = [span for span in spans if span["parent_id"] == parent_id]
    return [(span["name"], below(spans, span["context"]["span_id"])) for span in children]


def step(name):
    return f"step {name}", [("query", [])]


async def run_over_http(supervisor, input, headers, key="chat", **more):
    async with http_client(supervisor.addresses[0]) as http:
        turns = f"/v1/sessions/{key}/turns"
        accepted = await http.post(turns, json={"input": input, **more}, headers=headers)
        return (await http.get(f"{turns}/{accepted.json()['id']}?wait=60")).json()


async def test_a_traceparent_reaches_a_turn_its_steps_and_a_child_in_another_worker(
    supervise, socket_folder
):
    headers = {"traceparent": TRACEPARENT, "tracestate": "shop=1", "baggage": "card=s3cret"}
    with tracer.start_as_current_span("open while the server started"):
        async with supervise(workers=2) as supervisor:
            context = {"token": "s3cret"}
            outcome = await run_over_http(supervisor, "delegate", headers, context=context, id="t")
    spans = read_spans(socket_folder)
    assert outcome["value"] == "found"
    child = ("turn helper", [step("help")])
    assert below(spans, f"0x{PARENT_ID}") == [
        ("turn lead", [step("look up"), ("step delegate", [child])])
    ]
    assert {span["context"]["trace_id"] for span in spans} == {f"0x{TRACE_ID}"}
    assert all("shop" in span["context"]["trace_state"] for span in spans)
    lead, helper = [span for span in spans if span["name"].startswith("turn")]
    assert lead["resource"] != helper["resource"]
    assert lead["attributes"] == {
        "remoor.tenant": "acme",
        "remoor.session": "chat",
        "remoor.agent": "lead",
        "remoor.turn": "t",
        "remoor.attempt": 1,
        "user.id": "ann",
    }
    assert not any(b"s3cret" in f.read_bytes() for f in socket_folder.iterdir() if f.is_file())


async def test_each_kind_of_client_passes_on_its_span(supervise, socket_folder):
    def submit_blocking(address):
        with remoor.blocking.connect(address) as client:
            client.open("chat").submit("blocking").result()

    async with supervise() as supervisor, supervisor.connect() as client:
        session = await client.open("chat")
        with tracer.start_as_current_span("async") as first:
            await (await session.submit("async")).result()
        with tracer.start_as_current_span("blocking") as second:
            await asyncio.to_thread(submit_blocking, supervisor.addresses[1])
        command = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "remoor", "send", "chat", "hi"),
            *("--connect", supervisor.addresses[1]),
            env=environment() | {"TRACEPARENT": TRACEPARENT},
        )
        assert await command.wait() == 0
        await (await session.submit("with no span")).result()
    parents = [f"0x{span.get_span_context().span_id:016x}" for span in (first, second)]
    spans = read_spans(socket_folder)
    for parent in (*parents, f"0x{PARENT_ID}", None):
        assert below(spans, parent) == [("turn lead", [step("look up")])]


async def test_a_chat_route_in_another_process_passes_on_its_traceparent(supervise, socket_folder):
    chat = {
        "threadId": "chat",
        "runId": "r",
        "messages": [{"id": "m", "role": "user", "content": "hi"}],
    }
    async with (
        supervise() as supervisor,
        hosting(remoor.web.app(supervisor.addresses[1], auth={TOKEN: ANN})) as url,
        http_client(url) as http,
    ):
        await http.post("/v1/ag-ui", json=chat, headers={"traceparent": TRACEPARENT})
    assert below(read_spans(socket_folder), f"0x{PARENT_ID}") == [("turn lead", [step("look up")])]


async def test_a_bad_or_unsampled_traceparent_does_no_harm(supervise, socket_folder):
    async with supervise() as supervisor:
        for value in (b"junk", b"\xff" * 55, b"0" * 20_000, TRACEPARENT[:-1].encode() + b"0"):
            outcome = await run_over_http(supervisor, "hi", {"traceparent": value})
            assert outcome["value"] == "hi"
        assert (await run_over_http(supervisor, "hi", {}, "broken processor"))["value"] == "hi"
    assert below(read_spans(socket_folder), None) == 4 * [("turn lead", [step("look up")])]
    assert TRACE_ID not in json.dumps(read_spans(socket_folder))


async def test_an_error_is_in_the_spans_and_a_cancel_is_no_error(supervise, socket_folder):
    async with supervise() as supervisor, supervisor.connect("acme") as client:
        outcome = await run_over_http(supervisor, "fail", {"traceparent": TRACEPARENT})
        turn = await (await client.open("chat")).submit("wait")
        await anext(turn.outputs())
        await turn.cancel()
        with pytest.raises(remoor.TurnError):
            await turn.result()
    assert outcome["status"] == "failed" and "hunter2" not in outcome["error"]
    spans = read_spans(socket_folder)
    errors = [span for span in spans if span["status"]["status_code"] == "ERROR"]
    assert [span["name"] for span in errors] == ["turn lead", "step refuse"]
    for span in errors:
        assert "hunter2" in span["status"]["description"]
        assert "in refuse" in span["events"][0]["attributes"]["exception.stacktrace"]
    reasons = [s["attributes"].get("remoor.cancel_reason") for s in spans if "turn" in s["name"]]
    assert reasons == [None, "cancel"]


async def test_the_attempts_of_a_durable_turn_stay_in_its_trace_across_a_restart(
    supervise, socket_folder
):
    async with (
        supervise(suspend_after=0) as supervisor,
        supervisor.connect("acme") as client,
        http_client(supervisor.addresses[0]) as http,
    ):
        body = {"input": "ask", "id": "t"}
        await http.post("/v1/sessions/chat/turns", json=body, headers={"traceparent": TRACEPARENT})

        async def suspended():
            return (await client.inspect("chat")).state == "waiting"

        await until(suspended)
    async with supervise() as supervisor, supervisor.connect("acme") as client:
        session = await client.open("chat")
        await session.answer((await client.inspect("chat")).questions[0]["id"], True)
        await session.turn("t").result()
    spans = read_spans(socket_folder)
    attempts = [("turn lead", [step("look up")]), ("turn lead", [step("go on")])]
    assert below(spans, f"0x{PARENT_ID}") == attempts
    first, second = [span["attributes"] for span in spans if "turn" in span["name"]]
    assert (first["remoor.cancel_reason"], second["remoor.attempt"]) == ("suspend", 2)


UNTRACED = """
import asyncio, sys
import httpx, remoor

async def agent(turn):
    return await turn.step("look", lambda: [m for m in sys.modules if "opentelemetry" in m])

async def main():
    async with remoor.Supervisor(agent, listen="http://127.0.0.1:0", auth={"t": "a"}) as supervisor:
        headers = {"authorization": "Bearer t", "traceparent": sys.argv[1]}
        turns = supervisor.addresses[0] + "/v1/sessions/chat/turns"
        async with httpx.AsyncClient(headers=headers, trust_env=False) as http:
            await http.post(turns, json={"input": 1, "id": "t"})
            print((await http.get(turns + "/t?wait=60", timeout=60)).json()["value"])

asyncio.run(main())
"""


async def test_a_program_that_does_not_use_opentelemetry_never_imports_it():
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", UNTRACED, TRACEPARENT),
        env=environment(),
        stdout=asyncio.subprocess.PIPE,
    )
    assert (await process.communicate())[0] == b"[]\n"
