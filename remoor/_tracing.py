"""Spans for turns and steps, in a program that uses OpenTelemetry.

A program that configures OpenTelemetry has imported it, so this module looks in `sys.modules` and
never imports it first. A submit carries its sender's span as the headers of W3C Trace Context.
Baggage is left behind, because a turn's trace is stored with it, and baggage may be private.
"""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer, TracerProvider
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

Headers = dict[str, str]

MAX_HEADER_CHARS = 512
"""The standard lets a longer `tracestate` be dropped."""

_API = "opentelemetry.trace"
_NO_SPAN = nullcontext()


def trace_headers(headers: Mapping[str, str]) -> Headers | None:
    """Pick the trace out of a request's headers. The worker ignores one that is malformed."""
    found = {
        name: value
        for name in ("traceparent", "tracestate")
        if (value := headers.get(name)) and len(value) <= MAX_HEADER_CHARS and value.isascii()
    }
    return found if "traceparent" in found else None


def current_trace(inherited: Headers | None) -> Headers | None:
    """Return the trace for a submit: the current span's, or the one that the caller came with.

    A server's own span for a request is in the `inherited` trace, and is the nearer parent. A span
    of another trace was merely open when the server started.
    """
    if _API not in sys.modules:
        return inherited
    from opentelemetry.trace import get_current_span

    span = get_current_span().get_span_context()
    if not span.is_valid or (inherited and f"{span.trace_id:032x}" not in inherited["traceparent"]):
        return inherited
    headers: Headers = {}
    _propagator().inject(headers)
    return trace_headers(headers)


def is_configured() -> bool:
    """Whether spans go anywhere. Many libraries import the API whether they do or not."""
    return _API in sys.modules and _tracer() is not None


def start_turn(name: str, trace: Headers | None, attributes: dict[str, str | int]) -> "Span":
    """Start a turn's span, and make it the current one for the rest of the turn's own task."""
    from opentelemetry import context
    from opentelemetry.trace import SpanKind, set_span_in_context

    tracer = _tracer()
    assert tracer is not None
    parent = _propagator().extract(trace or {}, context.get_current())
    span = tracer.start_span(name, parent, SpanKind.CONSUMER, attributes)
    context.attach(set_span_in_context(span))
    return span


def end_turn(
    span: "Span", error: str | None, raised: BaseException | None, cancel_reason: str | None
) -> None:
    """A turn that was asked to stop has not failed, unless it ran out of time."""
    from opentelemetry.trace import StatusCode

    if cancel_reason:
        span.set_attribute("remoor.cancel_reason", cancel_reason)
    if raised:
        span.set_attribute("error.type", type(raised).__qualname__)
        span.record_exception(raised)
    if cancel_reason == "timeout":
        span.set_status(StatusCode.ERROR, "the turn timed out")
    elif error and (raised or not cancel_reason):
        span.set_status(StatusCode.ERROR, error)
    span.end()


def step_span(name: str) -> AbstractContextManager[object]:
    if _API in sys.modules and (tracer := _tracer()):
        return tracer.start_as_current_span(f"step {name}", attributes={"remoor.step": name})
    return _NO_SPAN


def _tracer() -> "Tracer | None":
    from opentelemetry.trace import get_tracer_provider

    return _tracer_of(get_tracer_provider())


@lru_cache(maxsize=1)
def _tracer_of(provider: "TracerProvider") -> "Tracer | None":
    from opentelemetry.trace import NoOpTracerProvider, ProxyTracerProvider

    if isinstance(provider, NoOpTracerProvider | ProxyTracerProvider):
        return None
    return provider.get_tracer("remoor")


def _propagator() -> "TraceContextTextMapPropagator":
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()
