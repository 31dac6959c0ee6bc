"""A library does the same in an agent as in a script, through a cancel, a reload and a shutdown."""

import asyncio
import json
import os
import sys
from typing import NamedTuple

import psutil
import pytest

from tests.libraries.programs import WAITING
from tests.libraries.service import service
from tests.support.chromium import MISSING, find_chromium
from tests.support.processes import environment
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.long

FIRST_OUTPUTS = {
    "aiohttp": ["<title>Tea</title>"],
    "click": [["tea", 2], "cake", 2, 2],
    "futures": [[1, 4, 9], [1, 4, 9], "ZeroDivisionError"],
    "httpx": ["<title>Tea</title>"],
    "loguru": ["logged"],
    "mcp": [["add", "sleep"], {"result": 3}],
    "multiprocessing": [{"fork": [1, 4], "spawn": [1, 4], "forkserver": [1, 4]}],
    "nest_asyncio": ["nested"],
    "numpy": ["FloatingPointError", "[0.33]", [1.0, 2.0], {"cake": 5, "tea": 7}],
    "openai": ["Green", "tea"],
    "opentelemetry": ["turn", "tool"],
    "playwright": ["Tea", 1],
    "pydantic_ai": ['{"price":3}'],
    "sqlalchemy": [1],
    "tenacity": [3],
}
"""What each program's first turn yields. Without this, a program that did nothing would pass."""
CASES = [
    (library, form)
    for library in FIRST_OUTPUTS
    for form in ("Async", "Plain")
    if (library, form) != ("nest_asyncio", "Plain")
]
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "PYDANTIC_AI_NO_BANNER": "1", "LOGFIRE_SEND_TO_LOGFIRE": "0"}


class Run(NamedTuple):
    turns: list
    notes: list
    spans: list
    printed: list


async def run(driver, agent, folder, **variables):
    """Run a driver in a process and a folder of its own, and see that it leaves no process."""
    folder.mkdir()
    async with service() as (url, span_tree):
        variables |= NO_TELEMETRY | {"SERVICE_URL": url, "no_proxy": "*", "NO_PROXY": "*"}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", f"tests.libraries.{driver}", agent),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd=folder,
            env=environment() | variables,
        )
        try:
            out, err = await asyncio.wait_for(process.communicate(), 3 * PATIENCE)
        finally:
            if process.returncode is None:
                process.kill()
    assert process.returncode == 0, err.decode()
    await until(lambda: all(p.info["cwd"] != str(folder) for p in psutil.process_iter(["cwd"])))
    notes = [json.loads(line) for line in (folder / "notes").read_text().splitlines()]
    return Run(json.loads(out), notes, span_tree(), err.decode().splitlines())


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("library", "form"), CASES)
async def test_a_library_behaves_as_in_a_script(library, form, tmp_path):
    if library == "playwright" and not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(MISSING)
    agent = f"tests.libraries.programs.with_{library}:{form}"
    script = await run("script", agent, tmp_path / "script")
    assert script.turns[0] == FIRST_OUTPUTS[library]
    assert [turn[-1] == WAITING for turn in script.turns] == [False, True, False, False, True]
    assert script.notes.count("CancelledError") == script.notes.count("closed") == 2
    assert bool(script.spans) == (library == "opentelemetry")

    for workers in ("1", "0"):
        hosted = await run("host", agent, tmp_path / workers, WORKERS=workers)
        assert hosted[:3] == script[:3], f"with workers={workers}: {hosted.printed}"
        # What a worker prints becomes part of a line in its host's log.
        assert len(hosted.printed) == len(script.printed), hosted.printed
        assert all(line in "".join(hosted.printed) for line in script.printed), hosted.printed
