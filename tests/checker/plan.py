"""Plans: what users will do and when, as plain data that can be printed and cut down."""

import random
from typing import NamedTuple

from remoor import Policy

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

TENANTS = ("red", "blue", "calm")
BYSTANDER = 9
"""The user of the tenant `calm`, who only ever runs short turns and must not notice the rest."""

PAUSES = (0, 0, 0, 0.001, 0.01, 0.05, 0.2, 0.5, 1)
SPANS = (0.01, 0.2, 0.5, 1, 1.5, 2, 5)

WEIGHTS = {
    "open": 6,
    "submit": 12,
    "read": 4,
    "resubmit": 1,
    "cancel": 1,
    "cancel_turn": 1,
    "answer": 2,
    "reload": 1,
    "reconfigure": 2,
    "report": 1,
    "hold": 1,
    "bind": 2,
    "unbind": 1,
    "detach": 2,
    "close": 1,
    "leave": 1,
    "look": 1,
    "bystand": 1,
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
    [  # It wakes as its last owner leaves.
        Step(0, 0, "open", {"key": "a", "on_disconnect": "close"}),
        Step(3.5, 0, "submit", {"script": [["emit", 1]]}),
        Step(3.5, 0, "leave", {}),
    ],
    [  # It wakes when another has taken its seat.
        Step(0, 0, "open", {"key": "a"}),
        Step(3.2, 1, "open", {"key": "b"}),
        Step(3.5, 0, "submit", {"script": [["emit", 1]]}),
    ],
    [  # Its agent is stopping, for the ttl.
        Step(0, 0, "open", {"key": "a", "manner": {"close": "slow"}}),
        Step(0.1, 0, "submit", {"script": []}),
        Step(3.2, 0, "close", {}),
    ],
    [  # A family of three, the youngest with a question.
        Step(0, 0, "open", {"key": "a", "watch": True}),
        Step(0.1, 1, "open", {"key": "a/", "parent": "a"}),
        Step(0.2, 1, "submit", {"script": [["child", [["ask", None]], True]]}),
        Step(0.3, 0, "answer", {}),
    ],
    [  # A parent closes over a child that is asleep.
        Step(0, 0, "open", {"key": "a"}),
        Step(0.1, 1, "open", {"key": "a/", "parent": "a", "role": "caller"}),
        Step(0.3, 1, "leave", {}),
        Step(1.5, 0, "close", {}),
    ],
    [  # More output than a reader's window.
        Step(0, 0, "open", {"key": "a"}),
        Step(0.1, 0, "submit", {"script": [["emit", 8, 60_000]], "follow": "late"}),
    ],
]
"""Beginnings that lead to states which chance alone seldom reaches."""


def tenant_of(user: int) -> str:
    return "calm" if user == BYSTANDER else "blue" if user == 3 else "red"


def plan(chance: random.Random, length: int = 16, *, wedges: bool = True) -> list[Step]:
    """Each plan leaves some calls out and dwells on others, which reaches deeper than a blend."""
    weights = [weight * chance.choice((0, 1, 1, 3)) for weight in WEIGHTS.values()]
    weights[1] += 4
    dice = _Dice(chance, wedges)
    users = range(chance.choice((1, 2, 2, 3, 4)))
    steps = [Step(0, user, "open", dice.open(first=True)) for user in users]
    if chance.random() < 0.15:
        steps = chance.choice(OPENINGS)[: chance.choice((-1, 4))]  # Chance may have the last word.
    at = steps[-1].at + chance.choice((0, 0.01))
    for do in chance.choices(list(WEIGHTS), weights, k=length):
        at = round(at + chance.choice(PAUSES), 3)
        user = BYSTANDER if do == "bystand" else chance.choice(users)
        steps.append(Step(at, user, do, getattr(dice, do, dict)()))
    return steps


class _Dice:
    """The arguments of each kind of step."""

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
        follow = self.one("result", "result", "events", "events", "slowly", "late")
        how = {"script": self.script(), "follow": follow}
        if self.rarely(0.4):
            how["if_busy"] = self.one("reject", "interrupt", "steer", "steer")
        if self.rarely(0.1):
            how["timeout"] = self.one(*SPANS)
        return how

    def script(self, depth=0):
        one, script = self.one, []
        for _ in range(one(1, 1, 2, 3)):
            match one(*range(16)):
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
                    script += [one(["fail"], ["save"])]
                case 11:
                    script += [["late", one(*SPANS)]]
                case 12:
                    script += [["hold", one(*SPANS), self.rarely(0.5)]]
                case 13 if depth < 2:
                    script += [["child", self.script(depth + 1), self.rarely(0.5)]]
                case 14 | 15 if self.wedges:
                    script += [one(["wedge"], ["wedge"], ["block"])]
        return script

    def read(self):
        after = self.one(None, "start", "start", "cursor")
        return {"after": after, "follow": self.rarely(0.7), "pause": self.one(0, 0, 0.05, 2)}

    def resubmit(self):
        return {"altered": self.rarely(0.3)}

    def reload(self):
        return {"if_busy": self.one("reject", "queue")}

    def reconfigure(self):
        return {**self.reload(), "manner": self.manner(), "merge": self.rarely()}

    def hold(self):
        return {"seconds": self.one(*SPANS)}

    def bind(self):
        return {**self.unbind(), "key": self.one(*self.keys)}

    def unbind(self):
        return {"name": self.one("x", "y"), "expect": self.one(None, None, *self.keys)}
