"""Every request and every route, with each kind of grant, on each transport and through a node.

The lists of requests and of routes are the product's own, so a new one fails here until it has a
case in `cases.py` or `route_cases.py`.
"""

import functools
import re
import typing

import msgspec
import pytest
from starlette.routing import WebSocketRoute

import remoor
import remoor.web
from remoor.actors.permissions import authorise
from remoor.protocol import client as c
from remoor.protocol.traits import Traits
from remoor.web._pages import page_routes
from tests.contract.rig import address_of
from tests.grants.cases import CASES, Actor
from tests.grants.route_cases import AS_REQUESTS, OPEN_TO_ALL, ROUTE_CASES
from tests.grants.scene import AGENTS, KEY, OUTSIDE, SECRET, Scene
from tests.support.checks import raises
from tests.support.waiting import until
from tests.web.support import http_client

GRANTS = [
    # A grant's fields, and what it lacks of the things that a case may need.
    ({}, None),
    ({"user": "ann", "prefix": "ann/", "agents": ["chat"]}, "no-prefix"),
    ({"readonly": True, "user": "ann"}, "write"),
    ({"configure": False, "errors": False}, "configure"),
    ({"answer": False, "user": "ann"}, "answer"),
    ({"agents": ["other"]}, "agent"),
]
STRANGER = {"user": "bob", "prefix": "bob/"}

WAYS = [("in-process", None), ("ipc", "sqlite"), ("tcp", None), ("ws", "sqlite")]
WAYS += [("tcp", "forwarded"), ("ws", "web-app")]

NOT_KEYS = {
    # These are within a session.
    *("turn", "before", "at", "replaces", "target", "question", "schedule"),
    *("after", "fork.cursor"),  # A place in a listing or a log.
    *("agent", "state", "reason", "name_version", "timing.cron", "timing.tz"),
    *("resume.store", "resume.incarnation", "resume.origin", "resume.facts.agent"),
    "resume.facts.parent",  # `authorise` drops it if it is outside.
    "expect",  # It is only compared with the key that a name inside the prefix points to.
}


def all_routes():
    pages = {route.path for route in page_routes()}
    for route in remoor.web.app(remoor.Supervisor(AGENTS))._routed.routes:
        if isinstance(route, WebSocketRoute):
            yield f"WEBSOCKET {route.path}"
        elif route.path not in pages:
            yield from (f"{method} {route.path}" for method in route.methods - {"HEAD"})


def text_fields(struct, path=""):
    for name, hint in typing.get_type_hints(struct).items():
        if name in struct.__struct_fields__:
            is_union = type(None) in typing.get_args(hint)
            for kind in typing.get_args(hint) if is_union else (hint,):
                if kind is str:
                    yield path + name
                elif isinstance(kind, type) and issubclass(kind, msgspec.Struct):
                    yield from text_fields(kind, f"{path}{name}.")


def test_every_request_has_a_case():
    assert set(CASES) == set(c.REQUESTS)


def test_every_route_has_a_case():
    assert set(all_routes()) == {*ROUTE_CASES, *OPEN_TO_ALL, *AS_REQUESTS}


@pytest.mark.parametrize("kind", [kind for kind in c.REQUESTS if not kind.traits.from_node])
def test_each_text_in_a_request_is_declared_as_a_key_or_a_name_or_is_known_to_be_neither(kind):
    declared = {*kind.traits.keys, *kind.traits.names, kind.traits.listing} - {None}
    assert declared <= set(text_fields(kind)) <= declared | NOT_KEYS


def test_a_request_that_does_not_say_what_it_reaches_is_refused_to_a_grant_with_a_prefix():
    class Search(c.Request):
        traits = Traits(writes=False)

    assert authorise(Search(1, False), remoor.Grant("acme"))
    with raises("forbidden"):
        authorise(Search(1, False), remoor.Grant("acme", prefix="ann/"))


async def check(supervisor, transport, case, attempt):
    """`attempt(scene, fields)` makes the call, and returns its code and all that it showed."""
    async with Scene(supervisor, transport) as scene, Scene(supervisor, transport) as empty:
        await scene.set_up(case.asking)
        await check_strangers(scene, empty, case, attempt)
        permitted = []
        for fields, lacks in GRANTS:
            if {lacks, "node"} & set(case.needs.split()):
                code, _ = await without_effect(scene, attempt(scene, fields))
                is_hidden = case.names_agent and lacks == "agent"
                assert code == ("not_found" if is_hidden else "forbidden"), fields
            else:
                permitted.append(fields)

    shown_to = []
    for group in [[fields] for fields in permitted] if "write" in case.needs else [permitted]:
        async with Scene(supervisor, transport) as scene:
            await scene.set_up(case.asking)
            for fields in group:
                code, shown = await attempt(scene, fields)
                assert code == (case.fails or "ok"), (fields, shown)
                shown_to.append((fields, shown))
                if case.names_user and "user" in fields:
                    await until(functools.partial(scene.names_only, fields["user"]))
    for fields, shown in shown_to:
        in_full = shown_to[0][1]
        assert not case.fails or SECRET in in_full
        assert "errors" not in fields or SECRET not in shown, fields
        if "prefix" in fields:
            assert OUTSIDE not in shown and (KEY in shown or KEY not in in_full), fields


async def check_strangers(scene, empty, case, attempt):
    """To a grant with another prefix, `scene` is like `empty`. Nor does another tenant reach it."""
    empty.question = scene.question
    code, shown = await without_effect(scene, attempt(scene, STRANGER))
    assert code == case.outside, shown
    assert code == "ok" or (code, shown) == await attempt(empty, STRANGER)
    _, shown_elsewhere = await without_effect(scene, attempt(empty, {}))
    for text in (shown, shown_elsewhere):
        assert scene.session.id not in text and OUTSIDE not in text


async def without_effect(scene, call):
    """The stranger may make sessions inside its own prefix."""
    before = await scene.snapshot(but=STRANGER["prefix"])
    result = await call
    assert await scene.snapshot(but=STRANGER["prefix"]) == before
    return result


@pytest.mark.long
@pytest.mark.parametrize(("transport", "setup"), WAYS)
@pytest.mark.parametrize(
    ("kind", "case"),
    [
        pytest.param(kind, case, id=f"{kind.__name__}-{case.act.__name__}")
        for kind, cases in CASES.items()
        for case in cases
    ],
)
async def test_a_request_does_what_its_grant_allows(supervisor_with, transport, setup, kind, case):
    sent = set()

    async def attempt(scene, fields):
        client = await scene.connect(**fields)
        send = client._connection.send

        def record(request, *rest):
            sent.add(type(request))
            send(request, *rest)

        client._connection.send = record
        try:
            return "ok", repr(await case.act(Actor(client, scene, "readonly" in fields)))
        except remoor.RemoorError as error:
            return error.code, error.message

    await check(await supervisor_with(setup), transport, case, attempt)
    assert kind in sent


@pytest.mark.long
@pytest.mark.parametrize("setup", [None, "forwarded", "web-app"])
@pytest.mark.parametrize(
    ("route", "case"),
    [
        pytest.param(route, case, id=f"{route}-{number}")
        for route, cases in ROUTE_CASES.items()
        for number, case in enumerate(cases)
    ],
)
async def test_a_route_does_what_its_grant_allows(supervisor_with, setup, route, case):
    method, supervisor = route.split()[0], await supervisor_with(setup)

    async def attempt(scene, fields):
        path, body = case.act(scene, fields.get("prefix", ""))
        response = await (await scene.http(**fields)).request(method, path, json=body)
        text = re.sub('"threadId":".*?"', "", response.text)  # AG-UI repeats what it was sent.
        shown = f"{response.headers.get('link')} {response.headers.get('etag')} {text}"
        return "ok" if response.is_success else response.json()["code"], shown

    await check(supervisor, "http", case, attempt)
    async with http_client(address_of(supervisor, "http"), token=None) as nobody:
        path, body = case.act(Scene(supervisor), "")
        assert (await nobody.request(method, path, json=body)).status_code == 401
