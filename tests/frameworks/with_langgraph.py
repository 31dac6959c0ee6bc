"""The script as a plain LangGraph graph of two LangChain agents. It knows nothing of remoor."""

import json
import warnings

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models.chat_models import BaseChatModel, agenerate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import ToolException
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from tests.frameworks import script


def _history(messages):
    for message in messages:
        match message:
            case HumanMessage():
                files = [block for block in message.content_blocks if block["type"] != "text"]
                yield script.Said(str(message.text), tuple(file["mime_type"] for file in files))
            case AIMessage():
                for call in message.tool_calls:
                    yield script.Call(call["id"], call["name"], call["args"])
            case ToolMessage():
                yield script.Result(message.tool_call_id, str(message.text))


class Model(BaseChatModel):
    expert: bool = False

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, *args, **options):
        raise NotImplementedError("this model is async")

    async def _agenerate(self, messages, *args, **options):
        return await agenerate_from_stream(self._astream(messages))

    async def _astream(self, messages, *args, **options):
        async for item in script.respond(list(_history(messages)), self.expert):
            match item:
                case script.Thought(text):
                    chunk = AIMessageChunk("", additional_kwargs={"reasoning_content": text})
                case script.Call(id, name, arguments):
                    call = {"id": id, "name": name, "args": json.dumps(arguments), "index": None}
                    chunk = AIMessageChunk("", tool_call_chunks=[call])
                case _:
                    chunk = AIMessageChunk(item)
            yield ChatGenerationChunk(message=chunk)


def _prompt(runtime):
    return next(m.text for m in reversed(runtime.state["messages"]) if isinstance(m, HumanMessage))


@tool
def add(a: int, b: int, runtime: ToolRuntime) -> int:
    """Add two numbers."""
    script.note(_prompt(runtime), "add")
    return a + b


@tool
async def pay(amount: int, runtime: ToolRuntime) -> str:
    """Pay an amount."""
    script.note(_prompt(runtime), "pay")
    return f"paid {amount}"


@tool
async def crash() -> str:
    """Fail."""
    raise ToolException("an error")


crash.handle_tool_error = True


@tool
async def stall(runtime: ToolRuntime) -> str:
    """Wait at the gate."""
    return await script.stall(_prompt(runtime))


@tool
async def transfer_to_expert(runtime: ToolRuntime) -> Command:
    """Hand off to the other agent."""
    result = ToolMessage("transferred", tool_call_id=runtime.tool_call_id)
    update = {"messages": [*runtime.state["messages"], result]}
    return Command(goto="expert", update=update, graph=Command.PARENT)


@wrap_tool_call
async def server_if_asked_for(request, handler):
    """The server takes a second to start, so other prompts do without it."""
    if request.tool_call["name"] != "multiply":
        return await handler(request)
    with warnings.catch_warnings(action="ignore"):  # It warns that it is in beta.
        from fastmcp.client.transports import StdioTransport
        from langchain.mcp import MCPAdapter

    command, *args = script.MCP_COMMAND
    async with MCPAdapter(StdioTransport(command, args, keep_alive=False)) as server:
        [multiply] = await server.list_tools()
        return await handler(request.override(tool=multiply))


TOOLS = [add, pay, crash, stall]

assistant = create_agent(
    Model(),
    [*TOOLS, transfer_to_expert],
    middleware=[HumanInTheLoopMiddleware({"pay": True}), server_if_asked_for],
)
agent = (
    StateGraph(MessagesState)
    .add_node("assistant", assistant, destinations=("expert",))
    .add_node("expert", create_agent(Model(expert=True), TOOLS))
    .add_edge(START, "assistant")
    .compile()
)
