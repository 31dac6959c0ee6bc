"""A pydantic-ai agent, with its history in the session and a tool that needs approval.

    pip install pydantic-ai-slim
    python examples/pydantic_ai_agent.py

It runs offline, on pydantic-ai's test model, which calls each tool and reports what it returned.
MODEL names a real one, in pydantic-ai's `provider:name` form.
"""

import asyncio
import os

from pydantic_ai import Agent, ModelMessagesTypeAdapter, RunContext

import remoor

assistant = Agent(os.environ.get("MODEL", "test"), deps_type=object)


@assistant.tool
async def book_table(context: RunContext[object]) -> str:
    """Book a table for tonight."""
    approved = await context.deps.ask("Book a table for tonight?")
    return "booked" if approved is True else "the user declined"


async def chat(turn):
    state = turn.session.state
    history = ModelMessagesTypeAdapter.validate_json(state.get("history", b"[]"))
    async with assistant.run_stream(turn.input, deps=turn, message_history=history) as run:
        async for text in run.stream_text(delta=True, debounce_by=None):
            await turn.emit(text)
    state["history"] = run.all_messages_json()
    return {"messages": len(run.all_messages())}


async def say(session, text):
    print(">", text)
    turn = await session.submit(text)
    async for event in turn:
        if event.kind == "output":
            print(event.data, end="", flush=True)
        elif event.kind == "question":
            print(event.data["value"], "yes")
            await session.answer(event.data["id"], True)
    print(f"\n({(await turn.result())['messages']} messages so far)")


async def main():
    async with remoor.Supervisor(chat) as supervisor, supervisor.connect() as client:
        session = await client.open("dinner")
        await say(session, "Book me a table.")
        await session.reload()  # A new agent, as after a crash. The history is still there.
        await say(session, "What did you do?")


if __name__ == "__main__":
    asyncio.run(main())
