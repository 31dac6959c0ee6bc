"""The inbox and `context` over REST."""

import remoor
from tests.support.waiting import until
from tests.web.support import bearer, http_client, refusal

AUTH = {name: remoor.Grant("acme", user=name) for name in ("ann", "bob")}


async def asks_bob(turn):
    given = turn.context
    await turn.ask(turn.input, users=["bob"])
    return [given, turn.context]


async def test_a_user_pages_through_the_inbox_and_answers_with_a_new_context():
    many_items = {"rows": list(range(20_000))}  # Such a body is converted in another way.
    async with (
        remoor.Supervisor(asks_bob, listen="http://127.0.0.1:0", auth=AUTH) as supervisor,
        http_client(supervisor.addresses[0], "bob") as http,
    ):

        async def all_asked():
            return len((await http.get("/v1/questions")).json()) == count

        bad = await http.post("/v1/sessions/bad/turns", json={"input": 1, "context": "text"})
        assert refusal(bad) == (400, "invalid")
        assert (await http.get("/v1/sessions")).json() == []
        for count, input in enumerate(["small", "large" * 20_000], 1):
            body = {"input": input, "id": "t", "context": many_items}
            await http.post(f"/v1/sessions/chat {count}/turns", json=body)
            await until(all_asked)
        assert (await http.get("/v1/questions", headers=bearer("ann"))).json() == []
        assert refusal(await http.get("/v1/questions?after=junk")) == (400, "invalid")

        first = await http.get("/v1/questions?limit=1")
        last = await http.get(first.links["next"]["url"])
        assert [q["value"] for q in last.json()] == [input] and not last.links
        (question,) = first.json()
        body = {"id": question.pop("id"), "value": True, "context": {"token": "new"}}
        assert question == {"value": "small", "session": "chat 1", "users": ["bob"]}

        refused = await http.post("/v1/sessions/chat 1/answers", json=body, headers=bearer("ann"))
        assert refusal(refused) == (403, "forbidden")
        await http.post("/v1/sessions/chat 1/answers", json=body)
        outcome = (await http.get("/v1/sessions/chat 1/turns/t?wait=60")).json()
        assert outcome["value"] == [many_items, {"token": "new"}]
        await http.post("/v1/sessions/chat 2/cancel")
