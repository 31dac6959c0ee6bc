"""The matrix: worker modes, transports and stores.

By default a test meets each mode and each transport once, and a store once. The pairing differs
from test to test, so the suite as a whole covers every cell. `--full-matrix` runs them all.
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
from tests.support.agents import Scripted

UNHURRIED = {"grace": 600, "kill_after": 60, "client_timeout": 300, "reader_timeout": 300}
"""No timer fires in a test unless that test shortens it, however slow the machine is."""
TEST_SECONDS = 100


def pytest_generate_tests(metafunc):
    axes = {"workers": WORKERS, "transport": TRANSPORTS, "stored": (False, True)}
    for mark in metafunc.definition.iter_markers("only"):
        for axis, allowed in mark.kwargs.items():
            axes[axis] = tuple(value for value in axes[axis] if value in allowed)
    if "rig" in metafunc.fixturenames:
        if metafunc.config.getoption("full_matrix"):
            cells = list(itertools.starmap(Cell, itertools.product(*axes.values())))
        else:
            shift = zlib.crc32(metafunc.function.__name__.encode())
            # A policy that few tests share gets its store where that takes no more processes.
            rare = metafunc.definition.get_closest_marker("serving")
            cells = _paired(**axes, shift=shift, store_row=0 if rare else shift // 7)
        metafunc.parametrize("cell", cells, ids=str)
    elif "workers" in metafunc.fixturenames:
        metafunc.parametrize("workers", axes["workers"])


def _paired(workers, transport, stored, shift, store_row):
    size = max(len(workers), len(transport), len(stored))
    return [
        Cell(
            workers[row % len(workers)],
            transport[(row + shift) % len(transport)],
            stored[-1] if row == store_row % size else stored[0],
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
    running = {}

    async def get(*setup):
        if setup not in running:
            agent, policy, workers, stored = setup
            stem = f"{folder}/{uuid.uuid4().hex[:8]}"
            supervisor = remoor.Supervisor(
                agent,
                workers=workers,
                listen=[f"ipc://{stem}.sock", "tcp://127.0.0.1:0", "http://127.0.0.1:0"],
                store=f"{stem}.db" if stored else None,
                policy=policy,
                auth=authenticate,
            )
            running[setup] = contextlib.AsyncExitStack(), supervisor
            await running[setup][0].enter_async_context(supervisor)
        return running[setup][1]

    with tempfile.TemporaryDirectory(prefix="remoor-", dir="/tmp") as folder:
        yield get
        await asyncio.gather(*(stack.aclose() for stack, _ in running.values()))


@pytest_asyncio.fixture(loop_scope="session")
async def rig(request, cell, shared_supervisor, socket_folder):
    mark = request.node.get_closest_marker("serving", pytest.mark.serving.mark)
    policy = remoor.Policy(**UNHURRIED | mark.kwargs)
    agent = mark.args[0] if mark.args else Scripted
    supervisor = await shared_supervisor(agent, policy, cell.workers, cell.stored)
    async with Rig(supervisor, cell, socket_folder) as rig:
        yield rig
