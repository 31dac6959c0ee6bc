"""What is particular to LangGraph."""

import asyncio
import operator
import threading
import time
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import Runtime
from langgraph.types import interrupt

import remoor.testing
from remoor.adapters._calls import REFUSED
from remoor.adapters.langgraph import wrap
from tests.frameworks.chat import chatting, sleepily
from tests.frameworks.with_langgraph import TOOLS, Model
from tests.support.checks import raises
from tests.support.waiting import until

pytestmark = pytest.mark.long


def in_a_row(state, *nodes, **options):
    builder = StateGraph(state).add_sequence(nodes)
    return builder.add_edge(START, nodes[0].__name__).compile(**options)


def saying(text):
    return GenericFakeChatModel(messages=iter([text]))


async def reply(state):
    return {"messages": [await Model().ainvoke(state["messages"])]}


def with_tool_node(state=MessagesState, node=None, **options):
    builder = StateGraph(state).add_node(reply).add_node("tools", node or ToolNode(TOOLS))
    builder.add_edge(START, "reply").add_edge("tools", "reply")
    return builder.add_conditional_edges("reply", tools_condition).compile(**options)


class Tally(TypedDict):
    numbers: Annotated[list[int], operator.add]
    total: object


async def test_a_graph_without_messages_takes_its_input_and_returns_its_state():
    @dataclass
    class Total:
        sum: int

    def add_up(state):
        return {"total": Total(sum(state["numbers"]))}

    own = InMemorySaver()
    async with chatting(in_a_row(Tally, add_up, checkpointer=own)) as chat:
        assert await chat.say({"numbers": [1, 2]}) == {"numbers": [1, 2], "total": {"sum": 3}}
        await chat.session.reload()
        assert await chat.say({"numbers": [4]}) == {"numbers": [1, 2, 4], "total": {"sum": 7}}
    assert list(own.list(None)) == []


def test_a_graph_that_is_not_compiled_is_refused():
    with raises("invalid", match=r"compile\(\)"):
        remoor.adapters.adapt(StateGraph(Tally))


async def test_options_come_from_the_turn_and_the_thread_is_the_session():
    def look(state, config, runtime: Runtime):
        return {"total": [runtime.context, *map(config["configurable"].get, ["thread_id", "x"])]}

    options = {"context": lambda turn: turn.id, "config": {"configurable": {"x": 1}}}
    async with chatting(wrap(in_a_row(Tally, look), **options)) as chat:
        assert (await chat.say({"numbers": [1]}, id="t"))["total"] == ["t", "chat", 1]
        fork = await chat.session.fork("fork")
        result = await (await fork.submit({"numbers": [2]}, id="u")).result()
        assert result == {"numbers": [1, 2], "total": ["u", "fork", 1]}


async def test_each_interrupt_is_a_question_and_the_nodes_text_is_shown_once():
    def confirm(state):  # A plain node, which runs on a thread.
        saying("Two questions. ").invoke("")
        return {"messages": [("ai", repr([interrupt({"first": 1}), interrupt("second")]))]}

    async with sleepily(in_a_row(MessagesState, confirm)) as chat:
        turn = await chat.submit("go")
        for value, answer in [({"first": 1}, None), ("second", False)]:
            await until(lambda value=value: is_asking(chat, value))
            await chat.suspended()
            await chat.answer(answer)
        assert await chat.shown(turn) == ["Two questions. [None, False]"]
        assert await turn.result() == "[None, False]"


async def is_asking(chat, value):
    return [question["value"] for question in (await chat.info()).questions] == [value]


@pytest.mark.parametrize("kind", ["plain", "async", "in a loop"])
async def test_an_answer_reaches_the_call_that_asked_whichever_is_quicker(kind):
    quick = [7]

    def pay(amount: int) -> str:
        """Pay."""
        time.sleep(0 if amount in quick else 0.2)
        return f"{amount} got {interrupt(amount)}"

    async def pay_async(amount: int) -> str:
        await asyncio.sleep(0 if amount in quick else 0.2)
        return f"{amount} got {interrupt(amount)}"

    tool = StructuredTool.from_function(pay, pay_async if kind == "async" else None)

    async def in_a_loop(state):
        return {"messages": [await tool.ainvoke(c) for c in state["messages"][-1].tool_calls]}

    node = in_a_loop if kind == "in a loop" else ToolNode([tool])
    async with sleepily(with_tool_node(node=node)) as chat:
        turn = await chat.submit("pay twice")
        for _ in range(2):
            [question] = await chat.questions()
            await chat.suspended()
            quick[:] = {5, 7} - {question["value"]}
            await chat.session.answer(question["id"], f"yes to {question['value']}")
        assert await turn.result() == "Results: 5 got yes to 5, 7 got yes to 7"


async def test_a_call_that_never_asks_does_not_hold_up_a_node_that_loops_over_its_calls():
    def pay(amount: int) -> str:
        """Pay."""
        return interrupt(amount)

    tools = {"add": StructuredTool.from_function(lambda a, b: a + b, None, "add", "Add.")}
    tools["pay"] = StructuredTool.from_function(pay)

    def in_a_loop(state):
        return {"messages": [tools[c["name"]].invoke(c) for c in state["messages"][-1].tool_calls]}

    async with sleepily(with_tool_node(node=in_a_loop)) as chat:
        turn = await chat.submit("add and pay")
        await chat.suspended()
        await chat.answer("paid")
        assert await turn.result() == "Results: 5, paid"


def booking(how):
    """A graph that books three rooms in one node. The call that was slow is quick the next time."""
    runs = []

    def delay(room):
        runs.append(room)
        return 0.1 * ((runs.count(room) + "abc".index(room)) % 3)

    def ask(room):
        return "free" if room == "b" else " ".join(interrupt(f"{room}{n}") for n in (1, 2))

    def book(room: str):
        time.sleep(delay(room))
        return ask(room)

    async def book_async(room: str):
        await asyncio.sleep(delay(room))
        return ask(room)

    def plan(state):
        calls = [{"id": room, "name": "book", "args": {"room": room}} for room in "abc"]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    async def book_by_subgraph(room: str):
        await asyncio.sleep(delay(room))
        return (await clerk.ainvoke({"total": room}))["total"]

    def confirm(state):
        return {"total": ask(state["total"])}

    def in_order(state):
        return {"messages": [booker.invoke(call) for call in state["messages"][-1].tool_calls]}

    clerk = in_a_row(Tally, confirm)
    function = {"async": book_async, "by subgraphs": book_by_subgraph}.get(how, book)
    booker = tool("book", description="Books.")(function)
    graph = in_a_row(MessagesState, plan, in_order if how == "in order" else ToolNode([booker]))
    if how != "invoked":
        return graph

    def outer(state):
        return graph.invoke(state)

    return in_a_row(MessagesState, outer)


@pytest.mark.parametrize("how", ["plain", "async", "in order", "invoked", "by subgraphs"])
@pytest.mark.parametrize("talking", [chatting, sleepily])
async def test_each_answer_reaches_the_call_that_asked_though_they_share_a_node(talking, how):
    async with talking(booking(how)) as chat:
        turn = await chat.submit("go")
        async for event in turn:
            if event.kind == "question":
                if talking is sleepily:
                    await chat.suspended()
                await chat.session.answer(event.data["id"], event.data["value"].upper())
        results = [item[2] for item in await chat.shown(turn) if item[1] == "->"]
    assert results == ["A1 A2", "free", "C1 C2"]


@pytest.mark.parametrize("talking", [chatting, sleepily])
async def test_a_call_keeps_its_subgraphs_though_another_call_started_one_between_them(talking):
    """The graphs start in the order a1, b, a2, and after the answer in the order a1, a2, b."""
    a_has_begun, a_has_ended, b_has_ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def confirm(state):
        return {"total": interrupt("a2") if state["total"] == "a2" else state["total"]}

    async def clerk(room):
        return (await in_a_row(Tally, confirm).ainvoke({"total": room}))["total"]

    @tool(description="Books.")
    async def book(room: str):
        if room == "b":
            await (a_has_ended if b_has_ended.is_set() else a_has_begun).wait()
            booked = await clerk("b")
            b_has_ended.set()
            return booked
        first = await clerk("a1")
        a_has_begun.set()
        await b_has_ended.wait()
        second = await clerk("a2")
        a_has_ended.set()
        return f"{first} {second}"

    def plan(state):
        calls = [{"id": room, "name": "book", "args": {"room": room}} for room in "ab"]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    async with talking(in_a_row(MessagesState, plan, ToolNode([book]))) as chat:
        turn = await chat.submit("go")
        await chat.questions()
        if talking is sleepily:
            await chat.suspended()
        await chat.answer("yes")
        assert [item[2] for item in await chat.shown(turn) if item[1] == "->"] == ["a1 yes", "b"]


async def test_the_tasks_of_an_entrypoint_run_once():
    doubled = []

    @task
    def double(number):
        doubled.append(number)
        return 2 * number

    @entrypoint()
    async def flow(number):
        return await double(number) + interrupt("Add what?")

    async with sleepily(flow) as chat:
        turn = await chat.submit(4)
        await chat.suspended()
        await chat.answer(1)
        assert (await turn.result(), doubled) == (9, [4])


async def test_a_plain_node_may_invoke_a_graph_whose_finished_nodes_run_once():
    runs = []

    def first(state):
        runs.append("first")
        return {"messages": [saying("Asking. ").invoke("")]}

    def second(state):
        return {"messages": [("ai", interrupt("Which?"))]}

    inner = in_a_row(MessagesState, first, second)

    def outer(state):
        return inner.invoke(state)

    async with sleepily(in_a_row(MessagesState, outer)) as chat:
        turn = await chat.submit("go")
        await chat.suspended()
        await chat.answer("This.")
        assert (await chat.shown(turn), runs) == (["Asking. This."], ["first"])


async def test_a_cancel_stops_a_graph_that_a_plain_node_invokes():
    started, go_on, ended, runs = threading.Event(), threading.Event(), threading.Event(), []

    def first(state):
        started.set()
        go_on.wait(60)

    def second(state):
        runs.append("second")

    inner = in_a_row(MessagesState, first, second)

    def outer(state):
        try:
            return inner.invoke(state)
        finally:
            ended.set()

    async with chatting(in_a_row(MessagesState, outer)) as chat:
        turn = await chat.submit("go")
        await until(started.is_set)
        await turn.cancel()
        await chat.shown(turn)
        go_on.set()
        await until(ended.is_set)
    assert runs == []


async def test_an_async_node_that_blocks_on_a_graph_is_told_to_await_it():
    inner = in_a_row(MessagesState, reply)

    async def outer(state):
        return inner.invoke(state)

    async with chatting(in_a_row(MessagesState, outer)) as chat:
        with pytest.raises(remoor.TurnError, match=r"await its ainvoke\(\)"):
            await chat.say("go")


async def test_of_two_concurrent_nodes_a_crash_repeats_only_the_unfinished_one(probe):
    async def slow(state):
        probe.note("slow")
        message = await saying("slow words").ainvoke("")
        await probe.wait()
        return {"messages": [message]}

    async def quick(state):
        probe.note("quick")
        await probe.reached()
        return {"messages": [await saying("quick words").ainvoke("")]}

    builder = StateGraph(MessagesState).add_node(slow).add_node(quick)
    graph = builder.add_edge(START, "slow").add_edge(START, "quick").compile()
    async with chatting(graph, supervisor=remoor.testing.Supervisor) as chat:
        first = chat.supervisor.crash_at_step("chat", "graph", recorded=True)  # The input's.
        turn = await chat.submit("go")
        await first
        second = chat.supervisor.crash_at_step("chat", "graph", recorded=True)  # That of `quick`.
        await chat.supervisor.advance(1)
        await second
        probe.open()
        await chat.supervisor.advance(1)
        assert await chat.shown(turn) == ["quick wordsslow words"]
        assert sorted(probe.calls()) == ["quick", "slow", "slow"]


@pytest.mark.parametrize(
    ("answers", "paid", "last"),
    [([True, True], 2, "Results: paid 5, paid 7"), ([True, False], 0, "Results: refused, refused")],
)
async def test_a_breakpoint_before_a_tool_node_asks_for_approvals(probe, answers, paid, last):
    async with sleepily(with_tool_node(interrupt_before=["tools"])) as chat:
        turn = await chat.submit(probe.prompt("pay twice"))
        await chat.suspended()
        await chat.answer(*answers)
        assert (await chat.shown(turn))[-1] == last
        assert probe.calls() == ["model", *["pay"] * paid, "model"]


async def test_a_crash_does_not_take_a_graph_past_a_breakpoint(probe):
    graph = with_tool_node(interrupt_before=["tools"])
    async with chatting(graph, supervisor=remoor.testing.Supervisor) as chat:
        crashes = [chat.supervisor.crash_at_step("chat", "graph", recorded=True) for _ in range(3)]
        await chat.submit(probe.prompt("pay"))
        for crash in crashes:
            await crash
            await chat.supervisor.advance(1)
        await chat.questions()
        assert probe.calls() == ["model"]


@pytest.mark.parametrize(("answer", "numbers"), [(True, [1, 2]), (False, [1])])
async def test_any_other_breakpoint_asks_whether_to_go_on(answer, numbers):
    def more(state):
        return {"numbers": [2]}

    async with chatting(in_a_row(Tally, more, interrupt_before=["more"])) as chat:
        turn = await chat.submit({"numbers": [1]})
        assert (await chat.questions())[0]["value"] == {"next": ["more"]}
        await chat.answer(answer)
        assert await turn.result() == {"numbers": numbers}


async def test_the_middleware_that_interrupts_for_each_call_gives_approvals_too(probe):
    middleware = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")
    async with sleepily(create_agent(Model(), TOOLS, middleware=[middleware])) as chat:
        turn = await chat.submit(probe.prompt("add and pay"))
        await chat.suspended()
        await chat.answer(False)
        assert (await chat.shown(turn))[-2:] == [("pay", "error", REFUSED), "Results: 5, refused"]
        assert probe.calls() == ["model", "add", "model"]

        turn = await chat.submit("add and pay")
        await chat.suspended()
        await turn.cancel()
        assert await chat.say("results") == "Earlier: 5 | refused | 5 | unfinished"


def add_all(messages, writes):
    for write in writes:
        messages = add_messages(messages, write)
    return messages


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(add_all, snapshot_frequency=5)]


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


@pytest.mark.parametrize("state", [MessagesState, Deltas, Appended])
async def test_a_conversation_is_kept_by_any_reducer(state):
    prompts = ["add", "say a", "add", "say b", "say c"]
    async with chatting(with_tool_node(state)) as chat:
        for prompt in prompts:
            assert len(await chat.shown(await chat.submit(prompt))) == (4 if prompt == "add" else 1)
            await chat.session.reload()
        assert await chat.say("recall") == "Earlier: " + " | ".join(prompts)
        assert await chat.say("results") == "Earlier: 5 | 5"


async def test_a_list_of_messages_with_no_reducer_is_remembered_too():
    class Plain(TypedDict):
        messages: list

    def count(state):
        return {
            "messages": [*state["messages"], {"role": "ai", "content": str(len(state["messages"]))}]
        }

    async with chatting(in_a_row(Plain, count)) as chat:
        assert [await chat.shown(await chat.submit("go")) for _ in range(3)] == [
            ["1"],
            ["3"],
            ["5"],
        ]


async def test_messages_that_a_node_removes_or_changes_in_place_are_stored_so():
    def edit(state):
        first, last = state["messages"][0], state["messages"][-1]
        if last.text == "mark":
            first.additional_kwargs["marked"] = True
            return {"messages": [first]}
        if last.text == "drop":
            return {"messages": [RemoveMessage(first.id)]}
        return {"messages": [AIMessage(f"{first.text} {first.additional_kwargs}")]}

    async with chatting(in_a_row(MessagesState, edit)) as chat:
        assert await chat.say("one") == "one {}"
        await chat.say("mark")
        await chat.session.reload()
        assert await chat.say("look") == "one {'marked': True}"
        await chat.say("drop")
        await chat.session.reload()
        assert await chat.say("look") == "one {} {}"


async def test_a_subgraph_with_a_memory_of_its_own_keeps_it():
    def count(state):
        return {"total": len(state["numbers"])}

    inner = in_a_row(Tally, count, checkpointer=True)

    async def call(state):
        return {"messages": [("ai", str((await inner.ainvoke({"numbers": [0]}))["total"]))]}

    async with chatting(in_a_row(MessagesState, call)) as chat:
        assert [await chat.say("go") for _ in range(3)] == ["1", "2", "3"]


async def test_a_model_that_is_tagged_nostream_is_not_shown():
    async def answer(state):
        await saying("a private note").ainvoke("", {"tags": ["nostream"]})
        return {"messages": [("ai", "the answer")]}

    async with chatting(in_a_row(MessagesState, answer)) as chat:
        assert await chat.shown(await chat.submit("go")) == ["the answer"]
