"""The OpenAI client, streaming from a local stand-in for the API."""

import openai

from tests.libraries.programs import (
    SERVICE,
    WAITING,
    AsyncAgent,
    PlainAgent,
    noting_how_it_ends,
    wait_until_cancelled,
)

OPTIONS = {"base_url": f"{SERVICE}/v1", "api_key": "unused"}


def request(turn):
    return {"model": "any", "messages": [{"role": "user", "content": turn.input}], "stream": True}


class Async(AsyncAgent):
    def connect(self):
        return openai.AsyncOpenAI(**OPTIONS)

    async def turn(self, turn):
        with noting_how_it_ends():
            async with await self.client.chat.completions.create(**request(turn)) as stream:
                async for chunk in stream:
                    yield chunk.choices[0].delta.content
                    if turn.input == "wait" and chunk.choices[0].delta.content == "tea":
                        yield WAITING


class Plain(PlainAgent):
    def connect(self):
        return openai.OpenAI(**OPTIONS)

    def turn(self, turn):
        with noting_how_it_ends(), self.client.chat.completions.create(**request(turn)) as stream:
            for chunk in stream:
                yield chunk.choices[0].delta.content
                if turn.input == "wait" and chunk.choices[0].delta.content == "tea":
                    yield from wait_until_cancelled()
