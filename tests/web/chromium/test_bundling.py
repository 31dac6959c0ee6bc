"""The command in the docs makes the browser client into one file that needs no other."""

import asyncio
import os
import re
import subprocess
import sys

import pytest

from tests.support.npm import npm_install
from tests.web.support import ROOT, TOKEN

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.long, pytest.mark.timeout(400)]

HAS_ESBUILD = ROOT / "examples" / "react_chat"

# A module at a blob's address cannot import a relative path.
ECHO = """async ([source, token]) => {
    const blob = new Blob([source], { type: "text/javascript" });
    const { connect } = await import(URL.createObjectURL(blob));
    const session = await (await connect(location.origin, { token })).open("chat");
    return (await session.submit("hello")).result();
}"""


async def test_the_bundled_client_runs_a_turn(page, supervisor, tmp_path):
    [command] = re.findall("^npx esbuild .*", (ROOT / "docs/reference/http.md").read_text(), re.M)
    await asyncio.to_thread(npm_install, HAS_ESBUILD)
    (tmp_path / "node_modules").symlink_to(HAS_ESBUILD / "node_modules")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    variables = os.environ | {"PATH": path}
    await asyncio.to_thread(
        subprocess.run, command, shell=True, cwd=tmp_path, env=variables, check=True
    )
    await page.goto(f"{supervisor.addresses[0]}/healthz")
    assert await page.evaluate(ECHO, [(tmp_path / "remoor.js").read_text(), TOKEN]) == "hello"
