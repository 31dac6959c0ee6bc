r"""A shop's assistant: an ordinary pydantic-ai agent, which knows nothing of remoor.

    pip install '.[web,pydantic-ai]'
    cd examples/react_chat
    remoor serve shop:agent --listen http://127.0.0.1:8080 --token dev \
        --origin http://127.0.0.1:5173
    npm install && npm start        # In a second terminal. Then open http://127.0.0.1:5173

Ask for a refund. Reload the page or `kill -9` the server at any moment, start it again, and the
chat goes on. It needs no API key, because a scripted model stands in. Set MODEL to use a real one,
in pydantic-ai's `provider:name` form, and install that provider's package.
"""

import os

import scripted_model
from pydantic_ai import Agent

ORDERS = {1042: {"item": "Blue teapot", "total": 38}, 1043: {"item": "Two mugs", "total": 19}}

agent = Agent(
    os.environ.get("MODEL") or scripted_model.model,
    instructions="You help a shop's customers. Look an order up before you refund it.",
)


@agent.tool_plain
def look_up_order(number: int) -> dict | str:
    """Return an order's item and total."""
    return {"number": number, **ORDERS[number]} if number in ORDERS else "There is no such order."


@agent.tool_plain(requires_approval=True)
def refund(number: int, amount: int) -> str:
    """Pay an amount in euros back for an order."""
    with open("refunds.log", "a") as ledger:
        print(f"order {number}: {amount}", file=ledger)
    return f"Refunded €{amount}."
