"""An agent that emits every kind of part, for the tests of what shows them."""

import asyncio


def call(id):
    return {"type": "tool_call", "id": id, "name": "pay", "input": {"to": id}}


async def pay(turn, id):
    await turn.emit(call(id))
    approved = await turn.ask(call(id), choices=[True, False])
    outcome = {"output": {"paid": id}} if approved else {"error": "refused"}
    await turn.emit({"type": "tool_result", "id": id, **outcome})


async def parts(turn):
    match turn.input.split():
        case ["pay", *ids]:
            for text in ("Money ", "is owed."):
                await turn.emit({"type": "reasoning", "text": text})
            await turn.emit("Paying.")
            await asyncio.gather(*(pay(turn, id) for id in ids))
            for text in ("All ", "done."):
                await turn.emit(text)
            return "All done."
        case ["choose"]:
            return repr(await turn.ask("Which?", choices=[1, "1", "no"]))
        case ["escalate"]:
            questions = (turn.ask("Sign?", users=["manager"]), turn.ask("Wait?"))
            return repr(await asyncio.gather(*questions))
        case ["silent"]:
            await turn.emit(call("a"))
            return "Only a result."
    return turn.input.upper()
