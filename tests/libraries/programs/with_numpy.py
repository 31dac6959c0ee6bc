"""NumPy and pandas. NumPy keeps its settings in context variables."""

import asyncio
from contextlib import asynccontextmanager

import numpy as np
import pandas as pd

from tests.libraries.programs import (
    WAITING,
    AsyncAgent,
    PlainAgent,
    noting_how_it_ends,
    wait_until_cancelled,
)

np.seterr(divide="raise")


def results():
    try:
        np.ones(1) / 0
    except FloatingPointError as exc:
        yield type(exc).__name__
    yield str(np.ones(1) / 3)
    yield np.linalg.solve(2 * np.eye(2), [2, 4]).tolist()
    sales = pd.DataFrame({"item": ["tea", "cake", "tea"], "price": [3, 5, 4]})
    yield sales.groupby("item")["price"].sum().to_dict()


class Async(AsyncAgent):
    @asynccontextmanager
    async def connect(self):
        with np.printoptions(precision=2):
            yield

    async def turn(self, turn):
        for result in await asyncio.to_thread(list, results()):
            yield result
        if turn.input == "wait":
            with noting_how_it_ends(), np.errstate(divide="ignore"):
                yield WAITING
                await asyncio.Event().wait()


class Plain(PlainAgent):
    def connect(self):
        return np.printoptions(precision=2)

    def turn(self, turn):
        yield from results()
        if turn.input == "wait":
            with noting_how_it_ends(), np.errstate(divide="ignore"):
                yield from wait_until_cancelled()
