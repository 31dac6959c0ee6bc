"""The script as a plain agent of the OpenAI Agents SDK. It knows nothing of remoor."""

from agents import Agent, Model, function_tool, handoff, set_tracing_disabled
from agents.mcp import MCPServerStdio
from agents.testing import assistant_message, function_call
from agents.tool_context import ToolContext
from openai.types import responses

from tests.frameworks import script

set_tracing_disabled(True)


def _history(items):
    for item in items:
        match item:
            case {"role": "user", "content": str(text)}:
                yield script.Said(text)
            case {"role": "user", "content": [text, *files]}:
                urls = [file.get("image_url") or file["file_data"] for file in files]
                yield script.Said(text["text"], tuple(url[5 : url.index(";")] for url in urls))
            case {"type": "function_call"}:
                yield script.Call(item["call_id"], item["name"], item["arguments"])
            case {"type": "function_call_output", "output": [{"text": text}] | str(text)}:
                yield script.Result(item["call_id"], text)


class ScriptModel(Model):
    """The SDK's `ScriptedModel` has a fixed number of replies, and this one never runs out."""

    def __init__(self, expert=False):
        self.expert = expert

    async def get_response(self, *args, **options):
        raise NotImplementedError("this model streams")

    async def stream_response(self, system_instructions, input, settings, tools, *args, **options):
        text, calls = "", []
        async for item in self._respond(list(_history(input)), tools):
            match item:
                case script.Thought(thought):
                    yield responses.ResponseReasoningSummaryTextDeltaEvent.construct(
                        type="response.reasoning_summary_text.delta", delta=thought
                    )
                case script.Call(id, name, arguments):
                    calls.append(function_call(name, arguments, call_id=id))
                case _:
                    text += item
                    yield responses.ResponseTextDeltaEvent.construct(
                        type="response.output_text.delta", delta=item
                    )
        response = responses.Response.construct(id="response")
        response.output = [assistant_message(text, item_id=f"message-{len(input)}"), *calls]
        yield responses.ResponseCompletedEvent(
            type="response.completed", sequence_number=0, response=response
        )

    async def _respond(self, history, tools):
        prompt = [item for item in history if isinstance(item, script.Said)][-1].text
        if prompt.startswith("mcp") and "multiply" not in [tool.name for tool in tools]:
            yield script.Call(f"call_{len(history)}", "transfer_to_server", {})
        else:
            async for item in script.respond(history, self.expert):
                yield item


def _prompt(context):
    return [said for said in _history(context.turn_input) if isinstance(said, script.Said)][-1].text


@function_tool
def add(context: ToolContext, a: int, b: int) -> int:
    script.note(_prompt(context), "add")
    return a + b


@function_tool(needs_approval=True)
async def pay(context: ToolContext, amount: int) -> str:
    script.note(_prompt(context), "pay")
    return f"paid {amount}"


@function_tool
async def crash() -> str:
    raise RuntimeError("a secret")


@function_tool
async def stall(context: ToolContext) -> str:
    return await script.stall(_prompt(context))


def mcp_server():
    command, *args = script.MCP_COMMAND
    return MCPServerStdio({"command": command, "args": args}, client_session_timeout_seconds=60)


TOOLS = [add, pay, crash, stall]

expert = Agent("expert", model=ScriptModel(expert=True), tools=TOOLS)
# The server takes a second to start, so only an agent of its own has it.
with_server = Agent("server", model=ScriptModel(), mcp_servers=[mcp_server()])
agent = Agent(
    "assistant", model=ScriptModel(), tools=TOOLS, handoffs=[expert, handoff(with_server)]
)
