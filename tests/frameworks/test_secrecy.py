"""A context that is handed to a framework through the options of `wrap` is still never stored."""

import importlib

import pytest

import remoor
from tests.frameworks.chat import chatting
from tests.secrecy.secret import MARK, leaks

pytestmark = pytest.mark.long


def token(turn):
    return {"token": turn.context["token"]}


@pytest.mark.parametrize(
    ("adapter", "options"),
    [
        ("pydantic_ai", {"deps": token}),
        ("openai_agents", {"context": token}),
        ("langgraph", {"context": token}),
        ("langgraph", {"config": lambda turn: {"configurable": token(turn)}}),
        ("langgraph", {"config": lambda turn: {"metadata": token(turn)}}),
    ],
)
async def test_a_token_in_the_options_is_in_no_file(adapter, options, socket_folder):
    wrap = importlib.import_module(f"remoor.adapters.{adapter}").wrap
    agent = wrap(importlib.import_module(f"tests.frameworks.with_{adapter}").agent, **options)
    context, policy = {"token": MARK * 3}, remoor.Policy(suspend_after=0.01)
    async with chatting(agent, store=socket_folder / "db", policy=policy) as chat:
        turn = await chat.submit("pay", context=context)
        (question,) = await chat.questions()
        await chat.suspended()
        await chat.session.answer(question["id"], True, context=context)
        assert "paid" in await turn.result()
        stored = b"".join(file.read_bytes() for file in socket_folder.glob("db*") if file.is_file())
    assert b"paid" in stored and not leaks(stored)
