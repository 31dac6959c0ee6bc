"""An agent that proves which context it has without showing it, in a program that records all.

Spans and notifications go to files in the current folder, beside the supervisor's logs.
"""

import os
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

import remoor
from tests.secrecy.secret import proof_of

provider = TracerProvider()
provider.add_span_processor(
    SimpleSpanProcessor(ConsoleSpanExporter(out=Path("spans.txt").open("a")))  # noqa: SIM115
)
trace.set_tracer_provider(provider)


def on_event(tenant, key, event):
    with Path("notifications.txt").open("a") as file:
        print(event, file=file)


async def agent(turn):
    proofs = [await turn.step("prove", proof_of, turn.context)]
    await turn.emit(f"{turn!r} {vars(turn)!r} {turn.session!r}")
    if turn.input == "ask":
        await turn.ask("go on?", choices=[True])
        proofs.append(proof_of(turn.context))
    elif turn.input == "raise":
        await turn.step("fail", lambda context: context["missing"], turn.context)
    elif turn.input == "die":
        os._exit(1)
    await turn.checkpoint(proofs)
    return proofs


@remoor.durable
async def durable(turn):
    return await agent(turn)
