"""click and argparse as an agent's tools. Both print their errors and call sys.exit."""

import argparse
import asyncio

import click

from tests.libraries.programs import (
    WAITING,
    AsyncAgent,
    PlainAgent,
    note,
    noting_how_it_ends,
    wait_until_cancelled,
)

parser = argparse.ArgumentParser("order")
parser.add_argument("item")
note(vars(parser.parse_args()))  # The command line is the same in the script and in the host.


@click.command()
@click.argument("item")
@click.option("--count", type=int, default=1)
def order(item, count):
    return [item, count]


def status_of(tool, *args):
    try:
        tool(*args)
    except SystemExit as exc:
        return exc.code
    return None


def results():
    yield order(["tea", "--count", "2"], "order", standalone_mode=False)
    yield parser.parse_args(["cake"]).item
    yield status_of(parser.parse_args, [])
    yield status_of(order, ["tea", "cake"], "order")


class Async(AsyncAgent):
    async def turn(self, turn):
        for result in results():
            yield result
        if turn.input == "wait":
            with noting_how_it_ends():
                yield WAITING
                await asyncio.Event().wait()


class Plain(PlainAgent):
    def turn(self, turn):
        yield from results()
        if turn.input == "wait":
            with noting_how_it_ends():
                yield from wait_until_cancelled()
