"""Giving a framework's agent to a supervisor, and the messages for what cannot be served."""

import importlib
import importlib.metadata
import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import remoor
from remoor.adapters._frameworks import FRAMEWORKS
from tests.frameworks.chat import chatting
from tests.frameworks.script import AGENTS
from tests.support.checks import raises
from tests.support.processes import environment

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS, ids=lambda each: each.adapter)


def wrap_of(framework):
    return importlib.import_module(f"remoor.adapters.{framework.adapter}").wrap


def agent_of(framework):
    return pkgutil.resolve_name(AGENTS[framework.adapter])


def test_a_supervisor_of_an_ordinary_agent_imports_no_framework():
    program = """
import sys, remoor.blocking, remoor._cli.serve
with remoor.blocking.Supervisor(lambda turn: 1) as supervisor, supervisor.connect() as client:
    client.open().submit(None).result()
print(*{"agents", "langchain_core", "openai", "pydantic"} & {*sys.modules})
"""
    assert subprocess.check_output([sys.executable, "-c", program], env=environment()) == b"\n"


@each_framework
def test_each_extra_installs_the_releases_that_the_adapter_accepts(framework):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"][framework.extra] == [
        f"{framework.distribution}>={framework.oldest},<{framework.too_new}"
    ]


@each_framework
@pytest.mark.parametrize("release", [None, "0.1.9", "100.0.0rc1"])
def test_a_missing_or_unsupported_release_says_what_to_install(framework, release, monkeypatch):
    def version(distribution):
        assert distribution == framework.distribution
        if release is None:
            raise importlib.metadata.PackageNotFoundError(distribution)
        return release

    monkeypatch.setattr(importlib.metadata, "version", version)
    monkeypatch.delitem(sys.modules, f"remoor.adapters.{framework.adapter}", raising=False)
    with raises("unavailable") as caught:
        wrap_of(framework)
    assert f"pip install 'remoor[{framework.extra}]'" in caught.value.message
    assert (release or "not installed") in caught.value.message


@pytest.mark.long
async def test_the_three_are_served_together_as_objects():
    agents = {framework.adapter: agent_of(framework) for framework in FRAMEWORKS}
    async with chatting(agents) as chat:
        for name in agents:
            session = await chat.client.open(agent=name)
            assert await (await session.submit("add")).result() == "Results: 5"


@pytest.mark.long
@pytest.mark.parametrize("wrapped", [False, True])
async def test_an_agent_that_cannot_be_pickled_must_be_given_to_workers_by_name(wrapped):
    agent = agent_of(FRAMEWORKS[0])
    with raises("invalid", match="cannot be copied to a worker.*'module:name'.*pickle"):
        async with chatting(remoor.adapters.adapt(agent) if wrapped else agent, workers=1):
            pass


@pytest.mark.long
@each_framework
def test_wrap_refuses_another_object_and_an_unknown_option(framework):
    with raises("invalid", match=f"takes an agent of {framework.extra}, not 'hello'"):
        wrap_of(framework)("hello")
    with raises("invalid", match="no option 'dependencies'; it has durable, .*(deps|context)"):
        wrap_of(framework)(agent_of(framework), dependencies=1)


@pytest.mark.long
@each_framework
async def test_without_durability_all_works_but_a_crash_ends_the_turn(framework, probe):
    agent = wrap_of(framework)(agent_of(framework), durable=False)
    async with chatting(agent, supervisor=remoor.testing.Supervisor) as chat:
        turn = await chat.submit("add and pay")
        await chat.answer(True)
        assert (await chat.shown(turn))[-1] == "Results: 5, paid 5"
        turn = await chat.submit(probe.prompt("stall tool"))
        await probe.reached()
        await chat.supervisor.crash_agent("chat")
        with pytest.raises(remoor.TurnError) as caught:
            await turn.result()
        assert caught.value.code == "interrupted"
        await chat.supervisor.advance(1)
        assert await chat.say("recall") == "Earlier: add and pay"
