"""Requests that decode but make no sense, mixed with enough sense to reach every state."""

import asyncio
from collections import defaultdict, deque
from functools import partial

import msgspec

from remoor._link.channel import MemoryChannel
from remoor._link.link import Link
from remoor.protocol import client as c
from remoor.protocol.errors import CODES
from remoor.protocol.grant import Grant
from remoor.protocol.link import VERSION, Ack
from remoor.protocol.values import pack, unpack
from tests.fuzz.junk import PACKED, kinds_in
from tests.fuzz.live import POLICY, watched

KINDS = [*kinds_in(c, c.Request), *[c.Open] * 4, *[c.Submit] * 3]
GRANTS = [*[Grant("fuzz")] * 8, Grant("fuzz", readonly=True), Grant("fuzz", configure=False)]
KEYS, NAMES, SMALL = ("a", "b", "c", "d", "e"), ("x", "y"), (0, 1, 2)
TURNS = ("t1", "t2", "t3", "t4", "t5", "t6", "t7", "t8")
HINTS = {
    "handle": SMALL,
    "hold": SMALL,
    "key": KEYS,
    "name": NAMES,
    "names key": NAMES,
    "expect": (None, *KEYS),
    "parent": (None, None, None, None, None, *KEYS),
    "turn": TURNS,
    "at": (None, *TURNS),
    "before": (None, *TURNS),
    "replaces": (*[None] * 16, *TURNS),
    "target": (*[None] * 16, *TURNS),
    "role": ("owner", "owner", "owner", "caller", "viewer"),
    "create": (True, True, True, False),
    "takeover": (False, False, False, False, True),
    "on_disconnect": ("detach", "close", "keep"),
    "window": (0, 1, 500, 2**53),
    "weight": (0, 1, 500, 2**53),
    "takeover_count": (0, 0, 1, 2, 2**53),
    "version": (0, 1, 5, 2**53),
    "timeout": (None, None, 0.0, 1.0, 1e308, float("inf")),
}
VALUES = [pack(value) for value in ("ask", "wait", "broken", {"a": 1}, "x" * 3000)]


class Caller:
    """One raw connection. It notes the ids in replies, to use them where they do not belong."""

    def __init__(self, supervisor, junk, seen):
        self.handles, self.unanswered, self.refused = {}, set(), 0
        self.garbled = False
        """It has sent spoilt bytes or a false `Ack`, and may lose its link for any reason."""
        self._seen = seen
        ours, theirs = MemoryChannel.pair()
        supervisor._accept(theirs, junk.pick(GRANTS))
        self.link = Link(ours, c.TO_CLIENT, self._receive, self._lost)
        self.link.channel.write(pack([c.Hello(VERSION, junk.pick(("one", "two")))]))

    def _receive(self, message):
        seen = self._seen
        if isinstance(message, c.Reply):
            self.unanswered.discard(message.id)
        match message:
            case c.Welcome(store=store):
                seen["store"].extend((store, "another"))
            case c.Refused():
                self._refusal(message)
            case c.Opened():
                self.handles[message.handle] = None
                seen["incarnation"].append(message.incarnation)
                seen["origin"].append(message.origin)
                seen["after"].extend(("start", f"{message.incarnation}.{message.head + 1}"))
                seen["cursor"].extend(f"{message.incarnation}.{n}" for n in (0, message.head))
                seen["name_version"].append(message.name_version)
            case c.Detached():
                self.handles.pop(message.handle, None)
            case c.Events():
                for entry in message.entries:
                    if entry.kind == "question":
                        seen["question"].append(unpack(entry.data)["id"])

    def _refusal(self, why):
        assert why.code in CODES and why.message, why
        self.refused += 1

    def _lost(self, why):
        assert why.code in ("invalid", "too_large") or self.garbled, why
        self.refused += 1


async def fuzz(junk, count, trail, durable):
    """Returns how many of the inputs were refused."""
    seen = defaultdict(lambda: deque(maxlen=8))
    async with watched(durable) as (supervisor, alarms):
        callers = [Caller(supervisor, junk, seen) for _ in range(3)]
        gone = []
        for number in range(count):
            place = junk.randrange(len(callers))
            if callers[place].link.closed or junk.chance(0.005):
                gone.append(callers[place])
                gone[-1].link.close()
                callers[place] = Caller(supervisor, junk, seen)
            trail.append((place, _send(callers[place], junk, number, seen)))
            for _ in junk.times(4):
                await asyncio.sleep(0)
            # With no store, the bystander would be reaped at its ttl.
            if junk.chance(0.005) and supervisor.now < POLICY.ttl - 2 * POLICY.grace:
                await supervisor.advance(POLICY.grace)
            alarms.check()
        await _answered(callers, trail)
        for caller in callers:
            caller.link.close()
    return sum(caller.refused for caller in (*callers, *gone))


with_no_store, with_sqlite = partial(fuzz, durable=False), partial(fuzz, durable=True)


def _send(caller, junk, number, seen):
    def hint(name):
        if name == "id":  # Now and then, an id that has been used.
            return (number if junk.chance(0.8) else max(number - junk.randrange(20), 0),)
        if name in ("input", "config", "value") and junk.chance(0.7):
            return VALUES
        return seen.get(name) or HINTS.get(name)

    if junk.chance(0.005):
        message = junk.struct(junk.pick((Ack, c.Hello)))
        caller.garbled |= isinstance(message, Ack)
    else:
        message = junk.struct(junk.pick(KINDS), hint)
    if isinstance(message, c.HandleRequest) and caller.handles and junk.chance(0.9):
        message.handle = junk.pick(list(caller.handles))
    if isinstance(message, c.Open) and junk.chance(0.9):
        _get_past_the_door(message, junk)
    frame = msgspec.msgpack.encode([message])
    if junk.chance(0.01):
        frame = message = junk.spoil(frame, PACKED)
        caller.garbled = True
    elif isinstance(message, c.Request) and not isinstance(message, c.HandleRequest):
        caller.unanswered.add(message.id)  # A handle's requests are void once it is detached.
    caller.link.channel.write(frame)
    return message


def _get_past_the_door(m, junk):
    if junk.chance(0.6):
        m.resume = m.name_version = None
        m.key, m.name = (m.key, None) if junk.chance(0.7) else (None, m.name)
    elif m.name_version is None:
        m.name = None
    if junk.chance(0.7):
        m.on_disconnect = None


async def _answered(callers, trail):
    for _ in range(3000):
        unanswered = {
            id for caller in callers if not caller.link.closed for id in caller.unanswered
        }
        if not unanswered:
            return
        await asyncio.sleep(0.01)
    raise AssertionError(
        f"no reply to {[m for _, m in trail if getattr(m, 'id', None) in unanswered]}"
    )
