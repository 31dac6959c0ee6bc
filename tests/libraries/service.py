"""A web site, a model's API and a collector of traces, in one server on loopback."""

import asyncio
import contextlib
import json

from aiohttp import test_utils, web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@contextlib.asynccontextmanager
async def service():
    """Yields its URL, and a function that names each collected span and its parent.

    remoor's own spans are passed over, since a program that runs as a script has none.
    """
    spans, passed_over = [], {}

    async def collect(request):
        export = ExportTraceServiceRequest.FromString(await request.read())
        for resource in export.resource_spans:
            for scope in resource.scope_spans:
                if scope.scope.name == "remoor":
                    passed_over.update({span.span_id: span.parent_span_id for span in scope.spans})
                else:
                    spans.extend(scope.spans)
        return web.Response()

    def span_tree():
        names = {span.span_id: span.name for span in spans}
        names |= {id: names.get(parent) for id, parent in passed_over.items()}
        return [(span.name, names.get(span.parent_span_id)) for span in spans]

    app = web.Application()
    app.router.add_get("/page", _page)
    app.router.add_get("/endless", _endless)
    app.router.add_post("/v1/chat/completions", _completion)
    app.router.add_post("/v1/traces", collect)
    async with test_utils.TestServer(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}", span_tree


async def _page(request):
    return web.Response(text="<title>Tea</title>", content_type="text/html")


async def _endless(request):
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(b"first line\n")
    await asyncio.Event().wait()


async def _completion(request):
    """Streams two words. If the prompt is "wait", the stream then stays open."""
    prompt = (await request.json())["messages"][-1]["content"]
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for word in ("Green", "tea"):
        chunk = {"choices": [{"index": 0, "delta": {"content": word}}]}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
    if prompt == "wait":
        await asyncio.Event().wait()
    await response.write(b"data: [DONE]\n\n")
    return response
