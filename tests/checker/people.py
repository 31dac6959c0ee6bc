"""Checks that people in one tenant stay within their grants, and are not taken for each other."""

from tests.checker.history import describe
from tests.checker.plan import PREFIX, name_of

STOPPING = ("cancel", "cancel_turn", "close", "submit")
"""The calls that can end somebody's turn. A submit does it with `if_busy="interrupt"`."""


def prefixes_confine(e):
    for trespass in e.all["trespass"]:
        yield f"it reached beyond its prefix: {describe(trespass)}"
    for peek in e.all["peek"]:
        if not all(key.startswith(PREFIX) for key in peek.shown):
            yield f"it was shown a key or a name beyond its prefix: {describe(peek)}"


def users_are_named_truly(e):
    """Inputs and answers have unique tokens, which lead to the call and so to its user."""
    own_turns = e.all["own turn"]
    submitters = {call.token: name_of(call.user) for call in (*e.calls["submit"], *own_turns)}
    answerers = {call.answer["tag"]: name_of(call.user) for call in e.calls["answer"]}
    for ran in e.all["ran"]:
        if ran.by != submitters.get(ran.token):  # What an agent submits has no user.
            yield f"its agent was told of another user: {describe(ran)}"
    for event in e.all["event"]:
        match event.what, event.data:
            case "turn_queued" | "turn_started" | "steered", {"input": {"token": token}}:
                possible = {submitters.get(token)}
            case "question_settled", {"answer": {"tag": tag}}:
                possible = {answerers.get(tag)}
            case "turn_ended", {"status": "cancelled"}:
                possible = {None, *_stoppers(e, event), *(name_of(t.user) for t in own_turns)}
            case _:
                possible = {None}
        if event.by not in possible:
            yield f"it names another user than the one who acted: {describe(event)}"


def _stoppers(e, event):
    for call in e.calls_at[event.tenant, event.key]:
        stops = call.op != "submit" or call.how.get("if_busy") == "interrupt"
        if call.op in STOPPING and stops and call.at <= event.at:
            yield name_of(call.user)
