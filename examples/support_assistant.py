"""A shop's support assistant. Each customer has chats of their own, and a manager approves refunds.

The customers ask, the supervisor is restarted, and the manager then works through the inbox.

python examples/support_assistant.py
"""

import asyncio
import secrets
from contextlib import asynccontextmanager, contextmanager

import remoor

MANAGERS = ["manager"]
ORDERS = {"ann": {"kettle": 40}, "bob": {"piano": 4000}}


def customer(name):
    return remoor.Grant("shop", user=name, prefix=f"{name}/", configure=False, errors=False)


GRANTS = {
    "ann": customer("ann"),
    "bob": customer("bob"),
    "manager": remoor.Grant("shop", user="manager"),
}
TOKENS = {name: secrets.token_urlsafe() for name in GRANTS}


# These two stand for the shop's own API, which has access tokens of its own.


def price_paid(item, access_token):
    return ORDERS[access_token.removeprefix("shop-token-of-")][item]


def pay_back(amount, access_token, idempotency_key):
    if access_token != "shop-token-of-manager":
        raise PermissionError("only a manager may refund")


@remoor.durable
async def assistant(turn):
    """Stands for your model and its tools. The input is the item to be refunded.

    The context is read only inside steps. After a restart it has gone, but so has the need to run
    a finished step, and the manager's answer brings a new one for the payment.
    """
    item = turn.input
    amount = await turn.step("look up", lambda: price_paid(item, turn.context["token"]))
    await turn.emit(f"You paid {amount}. I am asking a manager.")
    request = {"customer": turn.user, "item": item, "amount": amount}
    approval = await turn.ask(request, choices=[True, False], users=MANAGERS, full=True)
    if not approval.value:
        return f"Your refund was declined by {approval.user}."
    await turn.step("pay", lambda: pay_back(amount, turn.context["token"], turn.step_key))
    return f"Your refund of {amount} was approved by {approval.user}."


@asynccontextmanager
async def shop():
    """Runs the supervisor, and gives a function that connects as one of the three people."""
    auth = {TOKENS[name]: grant for name, grant in GRANTS.items()}
    options = {"store": "support_assistant.db", "listen": "tcp://127.0.0.1:0", "workers": 1}
    async with remoor.Supervisor(assistant, auth=auth, **options) as supervisor:
        yield lambda name: remoor.connect(supervisor.addresses[0], token=TOKENS[name])


@contextmanager
def refused(attempt):
    try:
        yield
    except remoor.RemoorError as error:
        print(f"{attempt}: {error.code}")


async def ask_for_refund(client, item):
    """Returns the id of the turn, once that is waiting for the manager."""
    chat = await client.open(f"{client.user}/refunds")
    turn = await chat.submit(item, context={"token": f"shop-token-of-{client.user}"})
    async for event in turn:
        if event.kind == "output":
            print(f"to {client.user}: {event.data}")
        elif event.kind == "question":
            with refused(f"{client.user} approves their own refund"):
                await chat.answer(event.data["id"], True)
            break
    return turn.id


async def work_through_inbox(manager):
    for question in await manager.questions():
        request = question["value"]
        print("in the inbox:", request)
        async with await manager.open(question["session"], role="caller") as chat:
            context = {"token": "shop-token-of-manager"}
            await chat.answer(question["id"], request["amount"] < 100, context=context)


async def main():
    async with shop() as connect, connect("ann") as ann, connect("bob") as bob:
        turns = {
            "ann": await ask_for_refund(ann, "kettle"),
            "bob": await ask_for_refund(bob, "piano"),
        }
        print("bob's chats:", [info.key for info in await bob.sessions()])
        with refused("bob looks for ann's chat"):
            await bob.inspect("ann/refunds")

    print("(the supervisor restarts)")
    async with shop() as connect:
        async with connect("manager") as manager:
            await work_through_inbox(manager)
        for name, id in turns.items():
            async with connect(name) as client, await client.open(f"{name}/refunds") as chat:
                print(f"to {name}: {await chat.turn(id).result()}")


if __name__ == "__main__":
    asyncio.run(main())
