from pydantic_ai import Agent, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from bench.frameworks import WORDS, look_up


async def stream(messages, info):
    if isinstance(messages[-1].parts[-1], UserPromptPart):
        yield {0: DeltaToolCall("look_up", '{"topic": "tides"}')}
    else:
        for word in WORDS:
            yield word


agent = Agent(FunctionModel(stream_function=stream), tools=[look_up])


async def converse(history, prompt):
    async def read(context, events):
        async for _ in events:
            pass

    result = await agent.run(prompt, message_history=history, event_stream_handler=read)
    return result.all_messages()
