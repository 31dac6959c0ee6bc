import asyncio

from tests.support.parts_agent import parts


async def talker(turn):
    match turn.input.split(" ", 1):
        case ["ask", question]:
            return f"answer={await turn.ask(question)!r}"
        case ["approve", question]:
            given = turn.context
            approved = await turn.ask(question, choices=[True, False], users=["bob"])
            return [approved, given, turn.context]
        case ["wait"]:
            await turn.emit("waiting")
            await asyncio.Event().wait()
        case ["fail"]:
            raise ValueError("the agent\nbroke")
        case ["pay", _]:
            return await parts(turn)
        case ["number"]:
            return 42
        case ["values"]:
            for value in ("to", "ken", {"bytes": b"\xff", 1: float("nan")}):
                await turn.emit(value)
        case ["acp"]:
            await turn.emit({"sessionUpdate": "usage_update", "used": 1})
            await turn.emit({"sessionUpdate": "tool_call", "title": "ls"})
            await turn.ask({"toolCall": {"title": "ls"}, "options": [{"name": "Allow"}]})
            await turn.emit({"sessionUpdate": "agent_message_chunk", "content": {"text": "hi"}})
            return {"stopReason": "end_turn"}
        case ["escape"]:
            await turn.emit("\x1b]0;title\x07\x9b31m")
        case _:
            await turn.emit(turn.input.upper())
    return None
