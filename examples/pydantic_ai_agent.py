"""An unmodified pydantic-ai agent, whose tool is approved after the supervisor has restarted.

    pip install 'remoor[pydantic-ai]'
    python examples/pydantic_ai_agent.py

It runs offline, on pydantic-ai's test model, which calls each tool and reports what it returned.
MODEL names a real one, in pydantic-ai's `provider:name` form. To talk to the agent yourself, run
`remoor serve pydantic_ai_agent:assistant` in this folder, and then `remoor chat dinner`.
"""

import asyncio
import contextlib
import os

from pydantic_ai import Agent

import remoor

assistant = Agent(os.environ.get("MODEL", "test"))


@assistant.tool_plain(requires_approval=True)
def book_table() -> str:
    """Book a table for tonight."""
    return "booked"


@contextlib.asynccontextmanager
async def dinner_chat():
    async with (
        remoor.Supervisor(assistant, store="pydantic_ai_agent.db") as supervisor,
        supervisor.connect() as client,
        await client.open("dinner") as session,
    ):
        yield session


async def main():
    async with dinner_chat() as session:
        print("> Book me a table.")
        turn = await session.submit("Book me a table.")
        async for event in turn:
            if event.kind == "question":
                print(f"(the supervisor stops while {event.data['value']['name']} awaits approval)")
                break

    async with dinner_chat() as session:
        if event.kind == "question":
            await session.answer(event.data["id"], True)
        async for output in session.turn(turn.id).outputs():
            match remoor.parts.read(output):
                case remoor.parts.Text(text):
                    print(text, end="")
                case remoor.parts.ToolCall(name=name):
                    print(f"[calling {name}]")
                case remoor.parts.ToolResult(output=result):
                    print(f"[{result}]")
        print()


if __name__ == "__main__":
    asyncio.run(main())
