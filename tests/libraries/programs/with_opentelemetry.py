"""The OpenTelemetry SDK. Spans nest by context, and are exported only when the process exits."""

import asyncio
from contextlib import asynccontextmanager

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.libraries.programs import (
    SERVICE,
    WAITING,
    AsyncAgent,
    PlainAgent,
    noting_how_it_ends,
    wait_until_cancelled,
)

provider = TracerProvider()
exporter = OTLPSpanExporter(endpoint=f"{SERVICE}/v1/traces")
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer(__name__)


@tracer.start_as_current_span("tool")
def tool():
    return trace.get_current_span().name


class Async(AsyncAgent):
    @asynccontextmanager
    async def connect(self):
        with tracer.start_as_current_span("session"):
            yield

    async def turn(self, turn):
        with noting_how_it_ends(), tracer.start_as_current_span("turn"):
            yield trace.get_current_span().name
            yield await asyncio.to_thread(tool)
            if turn.input == "wait":
                yield WAITING
                await asyncio.Event().wait()


class Plain(PlainAgent):
    def connect(self):
        return tracer.start_as_current_span("session")

    def turn(self, turn):
        with noting_how_it_ends(), tracer.start_as_current_span("turn"):
            yield trace.get_current_span().name
            yield tool()
            if turn.input == "wait":
                yield from wait_until_cancelled()
