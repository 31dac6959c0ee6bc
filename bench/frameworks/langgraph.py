from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from bench.frameworks import WORDS, look_up


class Model(BaseChatModel):
    _llm_type = "bench"

    def _generate(self, *args, **options):
        raise NotImplementedError("this model streams")

    async def _astream(self, messages, *args, **options):
        if isinstance(messages[-1], HumanMessage):
            call = {"id": f"call-{len(messages)}", "name": "look_up", "args": '{"topic": "tides"}'}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))
        else:
            for word in WORDS:
                yield ChatGenerationChunk(message=AIMessageChunk(word))


async def reply(state):
    return {"messages": [await Model().ainvoke(state["messages"])]}


agent = (
    StateGraph(MessagesState)
    .add_node(reply)
    .add_node(ToolNode([look_up]))
    .add_edge(START, "reply")
    .add_conditional_edges("reply", tools_condition)
    .add_edge("tools", "reply")
    .compile()
)


async def converse(history, prompt):
    input = {"messages": [*history, HumanMessage(prompt)]}
    async for mode, data in agent.astream(input, stream_mode=["values", "messages"]):
        if mode == "values":
            history = data["messages"]
    return history
