"""The script as a plain pydantic-ai agent. It knows nothing of remoor."""

import json

from pydantic_ai import Agent, FunctionToolset, ModelRetry, RunContext, ToolOutput
from pydantic_ai import messages as m
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from tests.frameworks import script


def _history(messages):
    for part in (part for message in messages for part in message.parts):
        match part:
            case m.UserPromptPart(content=str(text)):
                yield script.Said(text)
            case m.UserPromptPart(content=[text, *files]):
                yield script.Said(text, tuple(file.media_type for file in files))
            case m.ToolCallPart():
                yield script.Call(part.tool_call_id, part.tool_name, part.args)
            case m.ToolReturnPart():
                yield script.Result(part.tool_call_id, str(part.content))


def model(expert=False):
    async def stream(messages, info):
        async for item in script.respond(list(_history(messages)), expert):
            match item:
                case script.Thought(text):
                    yield {"thought": DeltaThinkingPart(content=text)}
                case script.Call(id, name, args):
                    yield {id: DeltaToolCall(name, json.dumps(args), tool_call_id=id)}
                case _:
                    yield item

    return FunctionModel(stream_function=stream)


def _prompt(ctx):
    return ctx.prompt if isinstance(ctx.prompt, str) else ctx.prompt[0]


tools = FunctionToolset()


@tools.tool
def add(ctx: RunContext, a: int, b: int) -> int:
    script.note(_prompt(ctx), "add")
    return a + b


@tools.tool(requires_approval=True)
async def pay(ctx: RunContext, amount: int) -> str:
    script.note(_prompt(ctx), "pay")
    return f"paid {amount}"


@tools.tool
async def crash(ctx: RunContext) -> str:
    raise ModelRetry("an error")


@tools.tool
async def stall(ctx: RunContext) -> str:
    return await script.stall(_prompt(ctx))


expert = Agent(model(expert=True), toolsets=[tools])


async def transfer_to_expert(ctx: RunContext) -> str:
    """pydantic-ai hands off in an output function, whose result ends the run."""

    async def read(ctx, events):  # Without a handler the run does not stream, and this model must.
        async for _ in events:
            pass

    return (await expert.run(ctx.prompt, event_stream_handler=read)).output


def mcp_toolset():
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    command, *args = script.MCP_COMMAND
    return MCPToolset(StdioTransport(command, args, keep_alive=False), init_timeout=60)


agent = Agent(
    model(),
    toolsets=[tools],
    output_type=[str, ToolOutput(transfer_to_expert, name="transfer_to_expert")],
)


@agent.toolset(per_run_step=False)
def server_if_asked_for(ctx: RunContext):
    """The server takes a second to start, so other prompts do without it."""
    return mcp_toolset() if _prompt(ctx).startswith("mcp") else None
