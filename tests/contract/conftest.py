"""The matrix: worker modes, transports and stores.

By default a test meets each mode and each transport once, and a store once. The pairing differs
from test to test, so the suite as a whole covers every cell. `--full-matrix` runs them all,
and runs the pairing again on PostgreSQL, half of it through a forwarding node.
"""

import asyncio
import contextlib
import functools
import itertools
import tempfile
import uuid
import zlib

import pytest
import pytest_asyncio

import remoor
from tests.contract.rig import TRANSPORTS, WORKERS, Cell, Rig, authenticate
from tests.support import postgres
from tests.support.agents import Scripted

UNHURRIED = {
    "grace": 600,
    "kill_after": 60,
    "client_timeout": 300,
    "reader_timeout": 300,
    "lease": 300,
}
"""No timer fires in a test unless that test shortens it, however slow the machine is."""
TEST_SECONDS = 100


def pytest_generate_tests(metafunc):
    axes = {"workers": WORKERS, "transport": TRANSPORTS, "stored": (False, True)}
    for mark in metafunc.definition.iter_markers("only"):
        for axis, allowed in mark.kwargs.items():
            axes[axis] = tuple(value for value in axes[axis] if value in allowed)
    if "rig" in metafunc.fixturenames:
        shift = zlib.crc32(metafunc.function.__name__.encode())
        modes, transports = axes["workers"], axes["transport"]
        stores = ["sqlite" if stored else None for stored in axes["stored"]]
        if metafunc.config.getoption("full_matrix"):
            cells = list(itertools.starmap(Cell, itertools.product(modes, transports, stores)))
            if "sqlite" in stores:
                shared = ("forwarded", "postgres")
                rows = zip(_paired(modes, transports, shared, shift, 0), itertools.cycle(shared))
                cells += [cell._replace(store=store) for cell, store in rows]
        else:
            # A policy that few tests share gets its store where that takes no more processes.
            rare = metafunc.definition.get_closest_marker("serving")
            cells = _paired(modes, transports, stores, shift, store_row=0 if rare else shift // 7)
        metafunc.parametrize("cell", cells, ids=str)
    elif "workers" in metafunc.fixturenames:
        metafunc.parametrize("workers", axes["workers"])


def _paired(workers, transport, stores, shift, store_row):
    size = max(len(workers), len(transport), len(stores))
    return [
        Cell(
            workers[row % len(workers)],
            transport[(row + shift) % len(transport)],
            stores[-1] if row == store_row % size else stores[0],
        )
        for row in range(size)
    ]


def pytest_itemcollected(item):
    """Shared supervisors need one loop for all tests. A test that hangs must not take it down."""
    item.add_marker(pytest.mark.asyncio(loop_scope="session"), append=False)
    test = item.obj

    @functools.wraps(test)
    async def bounded(**fixtures):
        async with asyncio.timeout(TEST_SECONDS):
            await test(**fixtures)

    item.obj = bounded


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def shared_supervisor():
    """Gives one supervisor per agent, policy, mode and store, started when first asked for."""
    running, stacks = {}, []

    async def start(stack, agent, policy, workers, store):
        stem = f"{folder}/{uuid.uuid4().hex[:8]}"
        location = store and f"{stem}.db"
        if store in ("postgres", "forwarded"):
            location = stack.enter_context(postgres.shared().database())
        node = functools.partial(remoor.Supervisor, agent, store=location, policy=policy)
        if store == "forwarded":
            await stack.enter_async_context(node(workers=workers))
            workers = 0
        listen = [f"ipc://{stem}.sock", "tcp://127.0.0.1:0", "http://127.0.0.1:0"]
        supervisor = node(workers=workers, listen=listen, auth=authenticate)
        await stack.enter_async_context(supervisor)
        if store == "forwarded":
            supervisor._server._database.draining = True  # Every free key goes to the other node.
        return supervisor

    async def get(*setup):
        if setup not in running:
            stacks.append(contextlib.AsyncExitStack())
            running[setup] = await start(stacks[-1], *setup)
        return running[setup]

    with tempfile.TemporaryDirectory(prefix="remoor-", dir="/tmp") as folder:
        yield get
        await asyncio.gather(*(stack.aclose() for stack in stacks))


@pytest_asyncio.fixture(loop_scope="session")
async def rig(request, cell, shared_supervisor, socket_folder):
    mark = request.node.get_closest_marker("serving", pytest.mark.serving.mark)
    policy = remoor.Policy(**UNHURRIED | mark.kwargs)
    agent = mark.args[0] if mark.args else Scripted
    supervisor = await shared_supervisor(agent, policy, cell.workers, cell.store)
    async with Rig(supervisor, cell, socket_folder) as rig:
        yield rig
