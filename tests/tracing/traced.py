"""Agents, and a lifespan that has the real OpenTelemetry SDK write each span to a file."""

import asyncio
import json
import os
from contextlib import contextmanager
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

import remoor

TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE_ID}-{PARENT_ID}-01"

tracer = trace.get_tracer("the agent")


class Breaks(SpanProcessor):
    def on_end(self, span):
        if span.attributes.get("remoor.session") == "broken processor":
            raise OSError("the processor broke")


@contextmanager
def lifespan():
    with Path(os.environ["SPANS"], f"{os.getpid()}.spans").open("w") as file:
        provider = TracerProvider(resource=Resource({"process.pid": os.getpid()}))
        exporter = ConsoleSpanExporter(out=file, formatter=lambda s: s.to_json(indent=None) + "\n")
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        provider.add_span_processor(Breaks())
        trace.set_tracer_provider(provider)
        yield


def read_spans(folder):
    lines = [line for file in folder.glob("*.spans") for line in file.read_text().splitlines()]
    return sorted(map(json.loads, lines), key=lambda span: span["start_time"])


def look_up():
    with tracer.start_as_current_span("query"):
        return "found"


async def delegate(turn):
    child = await turn.session.client.open(parent=turn.session.key, agent="helper")
    return await (await child.submit("help")).result()


def refuse():
    raise PermissionError("postgres://admin:hunter2@db")


@remoor.durable
async def lead(turn):
    await turn.step("look up", look_up)
    match turn.input:
        case "delegate":
            return await turn.step("delegate", delegate, turn)
        case "fail":
            await turn.step("refuse", refuse)
        case "ask":
            await turn.ask("Go on?")
            await turn.step("go on", look_up)
        case "wait":
            await turn.emit("waiting")
            await asyncio.Event().wait()
    return turn.input


def helper(turn):
    return turn.step("help", look_up)
