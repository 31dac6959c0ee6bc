"""An agent that takes its orders as text, which is what curl and a browser can type."""

import asyncio
import itertools
import os

ODD_VALUES = [b"\x00\xff", float("nan"), float("inf"), {1: "a", None: "b", (1, 2): "c"}, 2**63]


async def talk(turn):
    """Any other input is emitted once, and returned."""
    order, _, rest = turn.input.partition(" ") if isinstance(turn.input, str) else ("", "", "")
    match order:
        case "count":  # Until the file `rest` exists. Returns how many numbers it gave.
            for number in itertools.count():
                if os.path.exists(rest):
                    return number
                await turn.emit(f"{number} ")
                await asyncio.sleep(0.005)
        case "flood":
            times, size = map(int, rest.split())
            for number in range(times):
                await turn.emit(f"{number} ".ljust(size, "."))
            return times
        case "rows":
            await turn.emit("before")
            await turn.emit(rows(int(rest)))
            return rows(int(rest))
        case "ask":
            return await turn.ask(rest)
        case "title":
            await turn.session.report(title=rest)
        case "odd":
            return ODD_VALUES
        case "config":
            return turn.session.config
        case "wait":
            await asyncio.Event().wait()
        case "fail":
            raise ValueError(rest)
    await turn.emit(turn.input)
    return turn.input


def rows(count):
    return [{"n": number, "odd": {None: b"\xff"}} for number in range(count)]


def counted(numbers):
    return "".join(f"{number} " for number in range(numbers))
