"""Plans: what users will do and when, as plain data that can be printed and cut down."""

import random
from typing import NamedTuple

from remoor import Grant, Policy

POLICY = Policy(
    grace=1,
    ttl=3,
    stall=1.5,
    max_turn=4,
    kill_after=0.5,
    start_timeout=2,
    question_timeout=1,
    client_timeout=2,
    reader_timeout=1,
    drain=0.5,
    successor_timeout=5,
    restart_window=3,
)
"""The plans' pauses are chosen to fall on both sides of these limits, and on them."""

BYSTANDER = 9
"""The first user of the tenant `calm`. It does nothing risky, so only a fault can trouble it."""
RIVAL = 5
"""A user of the tenant `red` who comes only while another is cut off, and then leaves."""
CONFINED, PREFIX = 6, "a/"
"""A user of the tenant `red` whose grant has a prefix. That has the child of "a", but not "a"."""
OWN_KEY, SHARED_NAME = "a/own", "a/x"
"""These are inside the prefix. Only others bind the name, and only to keys that are outside."""
TRESPASSES = (
    ["inspect", {"key": "a"}],
    ["open", {"key": "a"}],
    ["open", {"key": "a", "role": "viewer"}],
    ["open", {"key": "a", "takeover": True, "create": False}],
    ["open", {"key": "a/kid", "parent": "a"}],
    ["open", {"name": "x"}],
    ["bind", {"name": "x", "key": OWN_KEY}],
    ["bind", {"name": "a/y", "key": "a"}],
    ["unbind", {"name": "x"}],
    *[["open", {"name": SHARED_NAME, "create": False}]] * 2,
    *[["unbind", {"name": SHARED_NAME}]] * 2,
)
"""Calls of the confined user that must all be refused."""
CROWD = (2, 4)
"""A user of each of the tenants `red` and `blue`."""
CASTS = ((0,), (0,), (0, 1), (0, 1), (0, 1), (0, 1, 2), (0, 3), (0, 1, 3), (0, 1, 3, 4))
"""The users that a plan may have. All tenants use the same keys and names."""

PAUSES = (0, 0, 0, 0.001, 0.01, 0.05, 0.2, 0.5, 1)
SPANS = (0.01, 0.2, 0.5, 1, 1.5, 2, 5)

WEIGHTS = {
    "open": 6,
    "submit": 12,
    "read": 4,
    "resubmit": 1,
    "cancel": 1,
    "cancel_turn": 1,
    "revisit": 2,
    "answer": 2,
    "reload": 1,
    "reconfigure": 2,
    "report": 2,
    "hold": 1,
    "bind": 2,
    "unbind": 1,
    "detach": 2,
    "close": 1,
    "leave": 1,
    "look": 2,
}


class Step(NamedTuple):
    """`user` calls the `User` method `do`, `at` seconds into the plan."""

    at: float
    user: int
    do: str
    how: dict

    def __str__(self):
        how = " ".join(f"{name}={value!r}" for name, value in self.how.items())
        return f"{self.at:9.3f}  user {self.user}: {self.do} {how}"


OPENINGS = [
    [  # A session wakes as its last owner leaves.
        Step(0, 0, "open", {"key": "a", "on_disconnect": "close"}),
        Step(3.5, 0, "submit", {"script": [["emit", 1]]}),
        Step(3.5, 0, "leave", {}),
    ],
    [  # A session wakes when another has taken its capacity slot.
        Step(0, 0, "open", {"key": "a"}),
        Step(3.2, 1, "open", {"key": "b"}),
        Step(3.5, 0, "submit", {"script": [["emit", 1]]}),
    ],
    [  # A session is closed while its agent is stopping for the ttl.
        Step(0, 0, "open", {"key": "a", "manner": {"close": "slow"}}),
        Step(0.1, 0, "submit", {"script": []}),
        Step(3.2, 0, "close", {}),
    ],
    [  # A grandchild asks a question.
        Step(0, 0, "open", {"key": "a", "watch": True}),
        Step(0.1, 1, "open", {"key": "a/", "parent": "a"}),
        Step(0.2, 1, "submit", {"script": [["child", [["ask", None]], True]]}),
        Step(0.3, 0, "answer", {}),
    ],
    [  # A parent closes while its child is hibernated.
        Step(0, 0, "open", {"key": "a"}),
        Step(0.1, 1, "open", {"key": "a/", "parent": "a", "role": "caller"}),
        Step(0.3, 1, "leave", {}),
        Step(1.5, 0, "close", {}),
    ],
    [  # A turn has more output than fits a reader's window.
        Step(0, 0, "open", {"key": "a"}),
        Step(0.1, 0, "submit", {"script": [["emit", 8, 60_000]], "follow": "late"}),
    ],
    [  # A viewer stops reading during a flood of output.
        Step(0, 0, "open", {"key": "a"}),
        Step(0.05, 1, "open", {"key": "a", "role": "viewer"}),
        Step(0.1, 1, "read", {"after": "start", "follow": True, "pause": 2}),
        Step(0.2, 0, "submit", {"script": [["emit", 48, 60_000]], "follow": "events"}),
    ],
    [  # An owner stops reading during a flood of output, beside another session of its own.
        Step(0, 0, "open", {"key": "a"}),
        Step(0.1, 0, "submit", {"script": [["emit", 24, 60_000]], "follow": "slowly"}),
        Step(0.2, 0, "open", {"key": "b"}),
        Step(0.3, 0, "submit", {"script": [["emit", 3]], "follow": "events"}),
    ],
    [  # A turn has a queue behind it.
        Step(0, 0, "open", {"key": "a", "watch": True}),
        Step(0.1, 0, "submit", {"script": [["beat", 2], ["steer"]]}),
        Step(0.15, 0, "submit", {"script": [["sleep", 0.5]], "timeout": 1}),
        Step(0.2, 0, "submit", {"script": [["emit", 1]]}),
    ],
    [  # A turn that is slow to stop is interrupted twice.
        Step(0, 0, "open", {"key": "a"}),
        Step(0.1, 0, "submit", {"script": [["linger", 0.3]]}),
        Step(0.2, 0, "submit", {"script": [["emit", 1]], "if_busy": "interrupt"}),
        Step(0.3, 0, "submit", {"script": [["emit", 1]], "if_busy": "interrupt"}),
    ],
    [  # One owner takes over from another.
        Step(0, 0, "open", {"key": "a"}),
        Step(0.2, 1, "open", {"key": "a", "takeover": True}),
        Step(0.5, 0, "submit", {"script": [["emit", 1]]}),
    ],
    [  # A name moves under a handle.
        Step(0, 0, "open", {"name": "x"}),
        Step(0, 1, "open", {"key": "a"}),
        Step(0.2, 1, "bind", {"name": "x", "key": "a"}),
        Step(0.5, 0, "submit", {"script": [["emit", 1]]}),
    ],
    [  # A key is closed and opened again under a handle.
        Step(0, 0, "open", {"key": "a"}),
        Step(0.1, 1, "close", {}),
        Step(0.3, 1, "open", {"key": "a"}),
        Step(0.5, 0, "submit", {"script": [["emit", 1]]}),
    ],
]
"""Beginnings that lead to states which chance alone seldom reaches."""


def tenant_of(user: int) -> str:
    return "calm" if user >= BYSTANDER else "blue" if user in (3, 4) else "red"


def name_of(user: int) -> str:
    return f"user {user}"


def grant_of(user: int, tenant: str) -> Grant:
    return Grant(tenant, user=name_of(user), prefix=PREFIX if user == CONFINED else "")


def plan(chance: random.Random, length: int = 16, *, wedges: bool = True) -> list[Step]:
    """Draw a plan of about `length` steps. With `wedges`, agents may ignore cancellation or block.

    Each plan leaves some kinds of call out and repeats others, which reaches deeper states than an
    even mix would.
    """
    weights = [weight * chance.choice((0, 1, 1, 3)) for weight in WEIGHTS.values()]
    weights[1] += 4
    arguments = _Arguments(chance, wedges)
    users = chance.choice(CASTS)
    steps = [Step(0, user, "open", arguments.open(first=True)) for user in users]
    if chance.random() < 0.25:
        steps = chance.choice(OPENINGS)[: chance.choice((-1, 4, 4))]  # It may lose its last step.
    at = steps[-1].at + chance.choice((0, 0.01))
    for do in chance.choices(list(WEIGHTS), weights, k=length):
        at = round(at + chance.choice(PAUSES), 3)
        steps.append(Step(at, chance.choice(users), do, getattr(arguments, do, dict)()))
    return steps


def bystander(chance: random.Random, at: float, lasts: float) -> list[Step]:
    """Steps that give the bystander a turn across a fault, and ordinary work during the fault."""
    script = [["emit", 1], ["sleep", 0.3], ["emit", 1]]
    steps = [Step(max(at - 0.2, 0), BYSTANDER, "submit", {"script": script, "follow": "events"})]
    short_turn = {"script": [["emit", 1]], "own_id": True}
    for do, how in (*[("submit", short_turn)] * 2, ("report", {}), ("look", {}), ("answer", {})):
        steps.append(Step(round(at + chance.random() * min(lasts, 2), 5), BYSTANDER, do, how))
    return steps


def rival(chance: random.Random, at: float) -> list[Step]:
    """Steps that make a handle stale while its user cannot hear of that."""
    deeds = chance.choice(
        (
            [("open", {"key": "a", "takeover": True})],
            [("open", {"key": "a", "takeover": True}), ("submit", {"script": [["emit", 1]]})],
            [("open", {"key": "a"}), ("close", {}), ("open", {"key": "a"})],
            [("open", {"key": "b"}), ("bind", {"name": "x", "key": "b"})],
        )
    )
    return [
        Step(round(at + 0.05 * number, 5), RIVAL, do, how)
        for number, (do, how) in enumerate([*deeds, ("leave", {})], 1)
    ]


def confined(chance: random.Random, at: float) -> list[Step]:
    """Steps in which a user with a prefix works, looks around, and tries to reach beyond it."""
    deeds = [
        (CONFINED, "open", {"key": OWN_KEY}),
        (0, "bind", {"name": SHARED_NAME, "key": "a"}),
        (0, "bind", {"name": "x", "key": OWN_KEY}),
        (CONFINED, "submit", {"script": [["ask", None]], "follow": "answering"}),
        *[(CONFINED, "trespass", {"call": call}) for call in chance.sample(TRESPASSES, 3)],
        (CONFINED, "peek", {}),
    ]
    return [
        Step(round(at + 0.05 * number, 5), user, do, how)
        for number, (user, do, how) in enumerate(deeds)
    ]


def crowd(chance: random.Random, at: float) -> list[Step]:
    """Steps in which one tenant leaves a session idle, just before either tenant needs room."""
    first, second = chance.choice(CROWD), chance.choice(CROWD)
    return [
        Step(at, first, "open", {"key": "c"}),
        Step(round(at + 0.1, 5), first, "detach", {}),
        Step(round(at + 0.2, 5), second, "open", {"key": "d"}),
    ]


class _Arguments:
    """Draws the arguments of each kind of step."""

    def __init__(self, chance, wedges):
        self.one = lambda *options: chance.choice(options)
        self.rarely = lambda odds=0.15: chance.random() < odds
        self.keys = "abcd"[: self.one(1, 1, 2, 4)]
        self.wedges = wedges and self.rarely(0.3)

    def open(self, first=False):
        one, rarely = self.one, self.rarely
        how = {"name": one("x", "y")} if rarely(0.2) else {"key": one(*self.keys)}
        role = "owner" if first and not rarely() else one("owner", "owner", "viewer", "caller")
        if role != "owner":
            how["role"] = role
        elif rarely():
            how["takeover"] = True
        if role != "viewer" and rarely(0.4):
            how["on_disconnect"] = one("detach", "close", "close", "keep")
        if "key" in how and not first and rarely(0.2):
            how["parent"] = one(*self.keys)
            how["key"] = how["parent"] + "/"
        if rarely(0.05):
            how["create"] = False
        return {**how, "manner": self.manner(), "watch": rarely(0.6)}

    def manner(self):
        ways = ("slow", "slow", "fail", "hang") if self.wedges else ("slow", "slow", "fail")
        return {moment: self.one(*ways) for moment in ("start", "close") if self.rarely()}

    def submit(self):
        follow = self.one("result", "result", "events", "answering", "answering", "slowly", "late")
        how = {"script": self.script(), "follow": follow, "own_id": self.rarely(0.5)}
        if self.rarely(0.4):
            how["if_busy"] = self.one("reject", "interrupt", "steer", "steer")
        if self.rarely(0.1):
            how["timeout"] = self.one(*SPANS)
        return how

    def script(self, depth=0):
        one, script = self.one, []
        for _ in range(one(1, 1, 2, 3)):
            match one(*range(18)):
                case 0 | 1 | 2:
                    script += [["emit", one(1, 3), 0, one(0, 0, 0.01, 0.5)]]
                case 3:
                    script += [["emit", one(3, 12), one(300, 300, 300, 60_000)]]
                case 4 | 5:
                    script += [["sleep", one(*SPANS)]]
                case 6:
                    script += [["sleep", one(0.2, 1)], ["steer"]]
                case 7:
                    script += [["beat", one(1, 4, 9)]]
                case 8 | 9:
                    script += [["ask", one(None, None, 0.2)]]
                case 10:
                    script += [one(["fail"], ["linger", 0.3])]
                case 11:
                    script += [["late", one(*SPANS)]]
                case 12:
                    script += [["hold", one(*SPANS, 7), self.rarely(0.5)]]
                case 13 if depth < 2:
                    script += [["child", self.script(depth + 1), self.rarely(0.5)]]
                case 14 | 15 if self.wedges:
                    script += [one(["wedge"], ["wedge"], ["block"])]
                case 16:
                    script += [["save"], ["sleep", one(0, 0.2, 1)]]
                case 17:
                    script += [["emit", 6, 0, 0.1]]
        return script

    def read(self):
        after = self.one(None, "start", "start", "cursor")
        return {"after": after, "follow": self.rarely(0.7), "pause": self.one(0, 0, 0.05, 2)}

    def resubmit(self):
        return {"altered": self.rarely(0.3), "back": self.one(1, 1, 2, 9)}

    def cancel_turn(self):
        return {"back": self.one(1, 1, 2)}

    def reload(self):
        return {"if_busy": self.one("reject", "queue")}

    def reconfigure(self):
        return {**self.reload(), "manner": self.manner(), "merge": self.rarely()}

    def hold(self):
        return {"seconds": self.one(*SPANS, 7)}

    def bind(self):
        return {**self.unbind(), "key": self.one(*self.keys)}

    def unbind(self):
        return {"name": self.one("x", "y"), "expect": self.one(None, None, *self.keys)}
