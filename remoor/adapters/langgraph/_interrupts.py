"""A graph's interrupts as questions.

Those of LangChain's `HumanInTheLoopMiddleware` become approvals, which every front end can show.
"""

from typing import TYPE_CHECKING, Any

from remoor import parts
from remoor.adapters import _calls
from remoor.adapters._calls import ToolCalls

if TYPE_CHECKING:
    from remoor import AgentTurn


async def answer_interrupts(
    turn: "AgentTurn", calls: ToolCalls, interrupts: dict[str, Any]
) -> dict[str, Any]:
    """Ask about all the interrupts at once, and return what to resume each with, by its id."""

    async def decide(id: str) -> dict[str, str]:
        approved = await calls.approve(id)
        return {"type": "approve"} if approved else {"type": "reject", "message": _calls.REFUSED}

    async def answer(value: Any) -> Any:
        match value:
            case {"type": "tool_approval", "tool_call_id": str(id)} if id in calls.open:
                return await decide(id)
            case {"action_requests": list(actions), "review_configs": list(reviews)}:
                if all(map(_is_yes_or_no, reviews)) and (ids := _calls_of(actions, calls)):
                    return {"decisions": await _calls.all_answers(map(decide, ids))}
        if isinstance(parts.read(value), parts.ToolCall):
            return await turn.ask(value, choices=[True, False])
        return await turn.ask(value)

    answers = await _calls.all_answers(map(answer, interrupts.values()))
    return dict(zip(interrupts, answers, strict=True))


def _is_yes_or_no(review: Any) -> bool:
    match review:
        case {"allowed_decisions": list(allowed)}:
            return "approve" in allowed and "reject" in allowed
    return False


def _calls_of(actions: list[Any], calls: ToolCalls) -> list[str]:
    """The middleware gives no ids, so find each action's call. If one has none, return none."""
    ids: list[str] = []
    for action in actions:
        if not isinstance(action, dict):
            return []
        wanted = (action.get("name"), _calls.plain(action.get("args")))
        ids += [
            id
            for id, call in calls.open.items()
            if (call["name"], call["input"]) == wanted and id not in ids
        ][:1]
    return ids if len(ids) == len(actions) else []
