"""A plain durable agent that emits parts. A prompt's first word picks the function that replies.

A prompt made by `Probe.prompt` also names a folder, in which the agent notes its real calls.
"""

import asyncio
import json

import remoor
from tests.frameworks.script import Probe


def call(id, name, **input):
    return {"type": "tool_call", "id": id, "name": name, "input": input}


def result(id, output):
    return {"type": "tool_result", "id": id, "output": output}


class Replies:
    def __init__(self, turn, words, probe):
        self.turn, self.words, self.probe = turn, words, probe
        self.emit = turn.emit

    async def say(self):
        for word in self.words:
            await self.emit(f"{word} ")
            await asyncio.sleep(0)

    async def recall(self):
        await self.emit(" | ".join(self.turn.session.state["heard"][:-1]))

    async def everything(self):
        await self.emit({"type": "reasoning", "text": "Let me "})
        await self.emit({"type": "reasoning", "text": "think."})
        await self.emit("Adding.")
        await self.emit(call(self.id("a"), "add", a=2, b=3))
        await self.emit(result(self.id("a"), 5))
        await self.emit(call(self.id("b"), "crash"))
        await self.emit({"type": "tool_result", "id": self.id("b"), "error": "it broke"})
        await self.emit({"progress": 1})
        await self.emit(None)
        await self.emit(result("nobody's", 1))
        await self.emit("")
        await self.emit("Done.")

    async def pay(self):
        """Asks for all the payments at once."""
        calls = await self.announce_payments()
        await asyncio.gather(*map(self.approve_and_pay, calls))
        await self.emit("Done.")

    async def pay_in_order(self):
        for payment in await self.announce_payments():
            await self.approve_and_pay(payment)
        await self.emit("Done.")

    async def pay_when_all_are_answered(self):
        calls = await self.announce_payments()
        answers = [await self.turn.ask(payment, choices=[True, False]) for payment in calls]
        for payment, approved in zip(calls, answers, strict=True):
            await self.turn.step(payment["id"], self.run_payment, payment, approved)
        await self.emit("Done.")

    async def pay_with_a_manager(self):
        """Only the manager may approve over 100. Nothing is paid until all are answered."""

        def ask(payment):
            users = ["manager"] if payment["input"]["amount"] > 100 else None
            return self.turn.ask(payment, choices=[True, False], users=users)

        calls = await self.announce_payments()
        answers = await asyncio.gather(*map(ask, calls))
        for payment, approved in zip(calls, answers, strict=True):
            await self.turn.step(payment["id"], self.run_payment, payment, approved)
        await self.emit("Done.")

    async def pay_beside_a_slow_call(self):
        async def slow():
            await self.emit(call(self.id("slow"), "slow"))
            await self.probe.wait()
            await self.emit(result(self.id("slow"), "at last"))

        async def pay():
            await self.probe.reached()
            await self.approve_and_pay(call(self.id("pay"), "pay", amount=5))

        await asyncio.gather(self.turn.step("slow", slow), self.turn.step("pay", pay))

    async def only_ask(self):
        """Asks for approval of a call, and emits neither the call nor a result."""
        await self.turn.ask(call(self.id("x"), "deploy"), choices=[True, False])

    async def choose(self):
        colour = await self.turn.ask("Which colour?", choices=["red", "blue"])
        size = await self.turn.ask({"what": "size"})
        await self.emit(f"{colour}, {json.dumps(size)}")

    async def stall(self):
        """One finished step, and one that waits at the gate in mid-sentence."""

        async def first():
            await self.emit("First. ")
            await self.emit(call(self.id("a"), "add", a=2, b=3))
            await self.emit(result(self.id("a"), 5))

        async def second():
            await self.emit({"type": "reasoning", "text": f"Try {self.turn.attempt}."})
            await self.emit("Half ")
            await self.probe.wait()
            await self.emit("way.")

        await self.turn.step("first", first)
        await self.turn.step("second", second)

    async def stall_in_a_tool(self):
        async def tool():
            await self.emit(call(self.id("a"), "slow"))
            await self.probe.wait()
            await self.emit(result(self.id("a"), "at last"))

        await self.turn.step("speak", self.emit, "Working. ")
        await self.turn.step("tool", tool)

    async def fail(self):
        await self.emit("Well, ")
        raise RuntimeError("the model is down")

    async def show_request(self):
        await self.emit(self.turn.context["request"])
        await self.turn.ask("Again?")
        await self.emit(self.turn.context["request"])

    async def reuse_an_id(self):
        for number in (1, 2):
            await self.emit(call("same", "count"))
            await self.emit(result("same", number))

    async def just_return(self):
        return "returned"

    async def return_an_object(self):
        await self.emit("Looking.")
        return {"city": "Oslo"}

    async def show_input(self):
        await self.emit(json.dumps(self.turn.input))

    def id(self, name):
        return f"{name}-{len(self.turn.session.state['heard'])}"

    async def announce_payments(self):
        await self.emit("Paying. ")
        calls = [call(self.id(f"pay{amount}"), "pay", amount=int(amount)) for amount in self.words]
        for payment in calls:
            await self.emit(payment)
        return calls

    async def approve_and_pay(self, payment):
        approved = await self.turn.ask(payment, choices=[True, False])
        await self.turn.step(payment["id"], self.run_payment, payment, approved)

    async def run_payment(self, payment, approved):
        if not approved:
            await self.emit({"type": "tool_result", "id": payment["id"], "error": "refused"})
            return
        if self.probe:
            self.probe.note("pay")
        await self.emit(result(payment["id"], f"paid {payment['input']['amount']}"))


@remoor.durable
async def agent(turn):
    text = turn.input if isinstance(turn.input, str) else turn.input["text"]
    prompt, _, folder = text.partition(" @")
    name, *words = prompt.split()
    probe = Probe(folder) if folder else None
    if probe and turn.attempt == 1:
        probe.note("turn")
    turn.session.state.setdefault("heard", []).append(prompt)
    return await getattr(Replies(turn, words, probe), name)()
