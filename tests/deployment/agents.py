"""Agents for the tests of deployments. Workers import this, so no pytest here."""

import asyncio
import os

import remoor
from tests.support.agents import Scripted


@remoor.durable
class Durable(Scripted):
    pass


@remoor.durable
async def job(turn):
    """Takes steps that each emit their number, and returns the release that ran each of them.

    Its input says whether to `ask` first, how many `steps` to take, and `until` which release.
    """

    async def work(number):
        await asyncio.sleep(0.1)
        await turn.emit(number)
        return os.environ["RELEASE"]

    if turn.input.get("ask"):
        await turn.ask("Proceed?")
    releases, until = [], turn.input.get("until")
    while len(releases) < turn.input["steps"] or (until and until not in releases):
        releases.append(await turn.step("work", work, len(releases)))
    return releases
