"""A conversation with a framework's agent, as a test has it."""

import contextlib

import remoor
from tests.support.checks import run
from tests.support.waiting import until


@contextlib.asynccontextmanager
async def chatting(agent, supervisor=remoor.Supervisor, **options):
    async with supervisor(agent, **options) as running, running.connect() as client:
        chat = Chat(client, await client.open("chat"))
        chat.supervisor = running
        yield chat


def sleepily(agent):
    """A chat whose turns are suspended as soon as they wait, and so are run again."""
    return chatting(agent, policy=remoor.Policy(suspend_after=0.01))


class Chat:
    def __init__(self, client, session):
        self.client = client
        self.session = session
        self.submit = session.submit

    async def say(self, input, **options):
        return await run(self.session, input, **options)

    async def info(self):
        return await self.client.inspect(self.session.key)

    async def questions(self, count=1):
        async def asked():
            questions = (await self.info()).questions
            return questions if len(questions) == count else None

        return await until(asked)

    async def answer(self, *answers):
        for question, answer in zip(await self.questions(len(answers)), answers, strict=True):
            await self.session.answer(question["id"], answer)

    async def suspended(self):
        async def gone():
            info = await self.info()
            return info.state == "waiting" and info.pid is None

        await until(gone)

    async def shown(self, turn):
        """Wait for the turn's end, and describe the outputs that stand.

        Runs of text are joined, a call is `(name, input)`, and its result `(name, "->", output)`
        or `(name, "error", text)`. Every call must have one result, which comes after it.
        """
        with contextlib.suppress(remoor.TurnError):
            await turn.result()
        shown, open_calls, outputs = [], {}, []
        with contextlib.suppress(remoor.TurnError):
            async for output in self.session.turn(turn.id).outputs():
                outputs.append(output)
        for part in map(remoor.parts.read, outputs):
            match part:
                case remoor.parts.Text(text) if shown and isinstance(shown[-1], str):
                    shown[-1] += text
                case remoor.parts.Text(text):
                    shown.append(text)
                case remoor.parts.ToolCall(id, name, input):
                    assert id not in open_calls
                    open_calls[id] = name
                    shown.append((name, input))
                case remoor.parts.ToolResult(id, output, None):
                    shown.append((open_calls.pop(id), "->", output))
                case remoor.parts.ToolResult(id, _, error):
                    shown.append((open_calls.pop(id), "error", error))
                case _:
                    shown.append(part)
        assert not open_calls
        return shown
