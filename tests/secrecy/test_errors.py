"""A context that is refused, or is in a message that is printed, stays hidden."""

import base64
import io
import json
import traceback

import pytest
from rich.console import Console

import remoor
from remoor.actors.messages import Call, ForwardedAnswer, Peer
from remoor.actors.session.parts.turn import Turn
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.values import pack
from remoor.supervisor.transport.access import screen
from tests.secrecy.secret import MARK, leaks, secret
from tests.web.support import http_client, refusal, supervise

META = c.Metadata(context=pack(secret("a")))


class Unconvertible:
    def to_dict(self):
        raise ValueError(MARK)


def test_the_search_finds_a_context_in_each_form():
    packed = pack(secret("a"))
    forms = (
        packed,
        packed.hex(),
        secret("a"),
        *(base64.b64encode(b"x" * n + packed) for n in range(3)),
    )
    assert all(map(leaks, forms))


def test_no_message_prints_its_context():
    answer = c.Answer(1, False, 1, "question", pack(True), META)
    for message in (
        c.Submit(1, False, 1, "turn", pack(1), meta=META),
        ForwardedAnswer(Call(Peer(1, "client", remoor.Grant("acme")), answer)),
        Turn("turn", 1, b"", meta=META),
        w.Run("agent", "turn", 1, pack(1), meta=META),
        w.Settle("agent", "question", pack(True), meta=META),
    ):
        console = Console(file=io.StringIO(), width=1000)
        console.print(message)
        assert "context=..." in repr(message) and not leaks((message, console.file.getvalue()))


async def test_the_traceback_of_a_bad_context_has_none_of_it():
    async with supervise() as supervisor, supervisor.connect() as client:
        session = await client.open()
        for context in (
            MARK,
            [MARK],
            {MARK: object()},
            {1: Unconvertible()},
            {MARK: MARK * 50_000},
        ):
            for call in (
                session.submit(1, context=context),
                session.answer("a", 1, context=context),
            ):
                with pytest.raises(remoor.RemoorError, match="context must be") as caught:
                    await call
                assert caught.value.__context__ is None
                assert not leaks(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "meta",
    [
        MARK,
        [None, secret("not packed")],
        [None, pack(MARK)],
        [None, META.context[:-1]],
        [None, META.context * 2],
        [META.context, None],
    ],
    ids=range(6),
)
def test_the_refusal_of_a_malformed_message_does_not_quote_it(meta):
    frame = pack([["answer", 1, False, 1, "question", pack(True), meta]])
    with pytest.raises(remoor.RemoorError) as caught:
        screen(*c.FROM_CLIENT.decode(frame), 1000)
    assert not leaks(traceback.format_exception(caught.value))


async def test_the_refusal_of_a_malformed_body_does_not_quote_it(caplog):
    context = json.dumps(secret("a"))
    bodies = [
        f'{{"input": 1, "context": {context}',
        f'{{"input": 1, "context": {json.dumps(context)}}}',
        f'{{"input": 1, "context": {{"{MARK}": {MARK}}}}}',
        f'{{"input": 1, "context": {{"{MARK}": {2**70}}}}}',
        f'{{"input": 1, "context": {{"{MARK}": 1e999}}}}',
        f'{{"input": 1, "context": {{"{MARK}": "\\ud800"}}}}',
        f'{{"input": 1, "context": {{"{MARK}": "{MARK * 50_000}"}}}}',
        f'{{"input": 1, "context": {context}, "if_busy": "never"}}',
        f'{{"input": 1, "contxt": {context}}}',
    ]
    caplog.set_level("DEBUG", "remoor")
    async with supervise() as supervisor, http_client(supervisor.addresses[0]) as http:
        for body in bodies:
            response = await http.post("/v1/sessions/chat/turns", content=body)
            assert refusal(response)[1] in ("invalid", "too_large") and not leaks(response.text)
    assert not leaks(caplog.text)
