"""Stands in for a language model, so that the example runs with no API key."""

import asyncio
import json
import re
import uuid

from pydantic_ai.messages import ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

SECONDS_PER_WORD = 0.06
REFUNDED = (
    "The money is on its way, and should reach your account within three working days. There is no"
    " need to send anything back. I am sorry that the order let you down, and I hope that the next"
    " one will not. Is there anything else that I can do for you?"
)


def decide(last):
    """Return what to say after the conversation's last part, and perhaps a call to make."""
    match last:
        case UserPromptPart(content=str(text)) if number := re.search(r"\d{1,9}", text):
            return "Let me find that order.", ("look_up_order", {"number": int(number[0])})
        case ToolReturnPart(tool_name="look_up_order", content={"number": number, "total": total}):
            return "Found it. I can refund it in full.", (
                "refund",
                {"number": number, "amount": total},
            )
        case ToolReturnPart(tool_name="look_up_order"):
            return "I cannot find that order. Try 1042 or 1043.", None
        case ToolReturnPart(content=str(text)) if text.startswith("Refunded"):
            return REFUNDED, None
        case ToolReturnPart():
            return "All right, I have left the order as it is.", None
    return "I can refund an order. What is its number? Try 1042.", None


async def stream(messages, _info):
    text, call = decide(messages[-1].parts[-1])
    for word in re.findall(r"\S+\s*", text):
        await asyncio.sleep(SECONDS_PER_WORD)
        yield word
    if call:
        name, arguments = call
        yield {1: DeltaToolCall(name, json.dumps(arguments), tool_call_id=uuid.uuid4().hex)}


model = FunctionModel(stream_function=stream)
