"""Starting a supervisor or a whole program for one test."""

import asyncio
import sys
import textwrap
from contextlib import asynccontextmanager

import remoor
from tests.support.processes import environment
from tests.support.waiting import PATIENCE


@asynccontextmanager
async def serving(agent, *, workers=0, lifespan=None, **policy):
    """Yields a client of a new supervisor."""
    options = {"workers": workers, "lifespan": lifespan, "policy": remoor.Policy(drain=0, **policy)}
    async with remoor.Supervisor(agent, **options) as supervisor, supervisor.connect() as client:
        yield client


async def printed_by(source, folder):
    """Run a script, which must succeed, and return the lines that it printed."""
    (folder / "program.py").write_text(textwrap.dedent(source))
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "program.py", stdout=pipe, stderr=pipe, cwd=folder, env=environment()
    )
    try:
        out, err = await asyncio.wait_for(process.communicate(), PATIENCE)
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, err.decode()
    return out.decode().splitlines()
