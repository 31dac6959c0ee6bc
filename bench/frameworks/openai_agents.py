from agents import Agent, Model, Runner, function_tool
from agents.testing import assistant_message, function_call
from openai.types.responses import Response, ResponseCompletedEvent, ResponseTextDeltaEvent

from bench.frameworks import REPLY, WORDS, look_up


class BenchModel(Model):
    async def get_response(self, *args, **options):
        raise NotImplementedError("this model streams")

    async def stream_response(self, system_instructions, input, *args, **options):
        response, id = Response.construct(id="response"), f"item-{len(input)}"
        if input[-1].get("role") == "user":
            response.output = [function_call("look_up", {"topic": "tides"}, call_id=id)]
        else:
            response.output = [assistant_message(REPLY, item_id=id)]
            for word in WORDS:
                yield ResponseTextDeltaEvent.construct(
                    type="response.output_text.delta", delta=word
                )
        yield ResponseCompletedEvent(
            type="response.completed", sequence_number=0, response=response
        )


agent = Agent("assistant", model=BenchModel(), tools=[function_tool(look_up)])


async def converse(history, prompt):
    run = Runner.run_streamed(agent, [*history, {"role": "user", "content": prompt}])
    async for _ in run.stream_events():
        pass
    return run.to_input_list()
