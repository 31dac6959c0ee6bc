"""A script is a list of actions. Each has a *place*, such as "2.b.0", which is also its output.

["emit"]                    Emit the place.
["work", seconds]           Be busy, in a way that is not recorded.
["step", script]            Run the script in a step.
["together", scripts]       Run each in a step, concurrently. Letters number these places.
["ask"]                     Ask a question.
["ask anew"]                Ask a question that is different in each of the first attempts.
["ask in vain", seconds]    Ask a question that nobody answers.
["steer"]                   Ask for a steer, and take it.
["sleep", seconds]
["child", script, retry]    Run the script in a child, with derived ids unless it may `retry`.
["count"]                   Add one to a number in `state`, and save that.
["checkpoint"]
"""

from itertools import combinations
from string import ascii_lowercase

EMIT = ["emit"]
WORK = ["work", 0.01]

EVERYTHING = [
    EMIT,
    ["count"],
    ["step", [EMIT, ["step", [EMIT, WORK, EMIT]], EMIT]],
    ["together", [[EMIT, WORK, EMIT], [EMIT, ["ask"], EMIT], [["sleep", 0.3], EMIT]]],
    EMIT,
    ["checkpoint"],
    ["count"],
    ["steer"],
    EMIT,
    ["step", [EMIT, ["child", [EMIT, ["step", [EMIT]], ["ask"], EMIT], False], EMIT]],
    ["ask"],
    EMIT,
    ["sleep", 1.5],
    EMIT,
]
"""One turn with every kind of record. It is suspended at its last question and its last sleep."""


def places(script, within=""):
    """Yield each action with its place, in the order of a run. A child's are left out."""
    for index, action in enumerate(script):
        yield (place := f"{within}{index}"), action
        if action[0] == "step":
            yield from places(action[1], f"{place}.")
        elif action[0] == "together":
            for letter, branch in zip(ascii_lowercase, action[1], strict=False):
                yield from places(branch, f"{place}.{letter}.")


def outputs(script):
    return [place for place, action in places(script) if action[0] == "emit"]


def count(script, kind):
    """How many actions of a kind the script has, with those of its children."""
    return sum(
        count(action[1], kind) if action[0] == "child" else action[0] == kind
        for _, action in places(script)
    )


def could_be_output(shown, script):
    """Whether a run with no fault could give these outputs, whichever branch is faster."""
    return sorted(shown) == sorted(outputs(script)) and all(
        _may_precede(*pair) for pair in combinations(shown, 2)
    )


def _may_precede(first, second):
    one, other = next(
        (a, b) for a, b in zip(first.split("."), second.split("."), strict=False) if a != b
    )
    return one.isalpha() or int(one) < int(other)


def draw(chance, depth=0, fickle=True, longest_sleep=3):
    """A random script. Only if it is `fickle` may the number of its questions vary."""

    def inner():
        return draw(chance, depth + 1, fickle, longest_sleep)

    def child():
        script = [EMIT, ["step", [EMIT, WORK]], chance.choice((["ask"], ["sleep", 1], EMIT)), EMIT]
        return ["step", [["child", script, True]]]

    makers = [
        *[lambda: EMIT] * 4,
        lambda: ["work", chance.choice((0.001, 0.02, 0.3))],
        lambda: ["sleep", chance.choice((0, 0.1, longest_sleep))],
        lambda: ["ask"],
        *[lambda: ["step", [EMIT, ["work", 0.1], EMIT, WORK]]] * 2,
    ]
    if depth < 2:
        makers += [lambda: ["step", inner()]] * 2
        makers += [lambda: ["together", [inner() for _ in range(chance.choice((2, 3)))]]]
        makers += [lambda: ["ask in vain", chance.choice((0.1, longest_sleep))]]
    if depth == 0:
        makers += [lambda: ["count"], lambda: ["checkpoint"], lambda: ["steer"], child]
        makers += [lambda: ["step", [["ask anew"]]]] * fickle
    return [chance.choice(makers)() for _ in range(chance.randint(*((2, 4) if depth else (4, 10))))]
