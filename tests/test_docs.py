"""The docs' examples run, their links lead somewhere, and what they say matches the code."""

import dataclasses
import inspect
import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import remoor
import remoor.agents
import remoor.blocking
from remoor.protocol.errors import CODES
from tests.support.processes import environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
REFERENCE = (ROOT / "docs/reference/api.md").read_text()
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
CLASSES = [name for name in remoor.__all__ if inspect.isclass(getattr(remoor, name))]


def examples():
    for page in PAGES:
        text = page.read_text()
        for block in FENCE.finditer(text):
            if block[2] == "python":
                line = text.count("\n", 0, block.start()) + 1
                yield pytest.param(textwrap.dedent(block[3]), id=f"{page.relative_to(ROOT)}:{line}")


def section(heading):
    """The reference's text under a heading, up to the next one."""
    found = re.search(rf"^#+ {heading}\n(.*?)(?=^#+ |\Z)", REFERENCE, re.MULTILINE | re.DOTALL)
    assert found, f"docs/reference/api.md has no section for {heading}"
    return found[1]


def table(heading):
    """The rows of the tables in a section, without their headers."""
    rows = re.findall(r"^\|( `.*)\|$", section(heading), re.MULTILINE)
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", row)] for row in rows]


def documented(heading):
    """Name: parameter list or None, for what the first column of a section's tables holds."""
    spans = (span for row in table(heading) for span in re.findall("`(.*?)`", row[0]))
    matches = (re.fullmatch(r"(?:await )?(\w+)(\(.*\))?", span) for span in spans)
    return {match[1]: match[2] for match in matches if match}


def public(thing):
    return {name for name in dir(thing) if name[0] != "_"} - set(dir(Exception))


def parameters(function):
    """A signature as the reference writes it: no `self`, no annotations, double quotes."""
    kept = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in kept])
    return str(bare).replace("'", '"').replace(repr(remoor.Policy()), "Policy()")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_example(source, folder):
    """What it prints. The default socket and store are in `folder / "home"`."""
    (folder / "example.py").write_text(source)
    done = subprocess.run(
        [sys.executable, "example.py"],
        cwd=folder,
        env=environment() | {"REMOOR_HOME": str(folder / "home"), "REMOOR_ADDRESS": ""},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


@pytest.mark.parametrize("source", list(examples()))
def test_an_example_runs_in_an_empty_folder(source, socket_folder):
    run_example(source, socket_folder)


def test_the_tutorials_client_reaches_the_tutorials_agent(socket_folder):
    blocks = {block[2]: block[3] for block in FENCE.finditer(TUTORIAL)}
    exec(blocks["python"], helper := {})
    default_socket = f"ipc://{socket_folder}/home/remoor.sock"
    with remoor.blocking.Supervisor(helper["Helper"], listen=default_socket):
        assert (
            run_example(blocks["py"], socket_folder) == "Noted. That makes 1.\n1 water the plants\n"
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_no_page_has_the_marks_of_a_merge_conflict():
    marked = [page for page in PAGES if re.search(r"^(<{7}|>{7}) ", page.read_text(), re.MULTILINE)]
    assert not marked


def test_the_pages_that_the_source_names_exist():
    folders = ("actors", "bench", "examples", "protocol", "remoor", "supervisor")
    sources = [source for folder in folders for source in (ROOT / folder).rglob("*.py")]
    named = {path for s in sources for path in re.findall(r"\bdocs/[\w/-]+\.md", s.read_text())}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_files_that_the_architecture_page_names_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`((?:actors|protocol|remoor|supervisor|tests)/[\w/.]*)`", page)
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if page not in readme] == []


def test_the_readme_and_the_guides_stay_short():
    """Look-up material belongs in docs/reference, which is not counted. Nor is the protocol."""
    look_up = {ROOT / "docs/protocol.md", *ROOT.glob("docs/reference/*.md")}
    words = {page: len(page.read_text().split()) for page in PAGES if page not in look_up}
    assert sum(words.values()) < 16_000, words


def test_the_lifecycle_diagrams_are_those_of_the_code():
    drawing = runpy.run_path(str(ROOT / "docs/diagrams.py"))
    page = drawing["PAGE"].read_text()
    assert "awake --> closing: close" in page
    assert drawing["redrawn"](page) == page, "run python docs/diagrams.py"


def test_the_reference_has_every_public_name():
    for name in CLASSES:
        section(name)
    for module in (remoor, remoor.agents, remoor.blocking):
        for name in set(module.__all__) - (set(CLASSES) if module is remoor else set()):
            assert f"{module.__name__}.{name}" in REFERENCE


async def test_the_reference_has_every_member_of_every_object_with_its_parameters():
    objects = {"Policy": remoor.Policy(), "Grant": remoor.Grant("acme")}
    objects["RemoorError"] = remoor.RemoorError("busy", "wait")

    async def agent(turn):
        objects.update(AgentTurn=turn, AgentSession=turn.session)

    async with remoor.Supervisor(agent) as supervisor, supervisor.connect() as client:
        session = await client.open()
        turn = await session.submit(None)
        events = [event async for event in turn]
        objects.update(Supervisor=supervisor, Client=client, Session=session, Turn=turn)
        objects.update(Event=events[0], SessionInfo=await client.inspect(session.key))
        wrong = []
        for heading, thing in objects.items():
            members = documented(heading)
            for name in public(thing):
                member = getattr(thing, name)
                real = parameters(member) if inspect.ismethod(member) else None
                in_prose = f"\n`{name}` is" in section(heading)
                if members.get(name, "missing") != real and not in_prose:
                    wrong.append(f"{heading}.{name}{real or ''}")
        assert wrong == []
        stats = supervisor.stats()
        for name in public(stats):
            assert callable(getattr(stats, name)) or f"`{name}`" in section("Supervisor")


@pytest.mark.parametrize("name", ["Supervisor", "connect", "Grant"])
def test_the_reference_gives_the_real_signature(name):
    assert f"remoor.{name}{parameters(getattr(remoor, name))}" in " ".join(REFERENCE.split())


def test_the_policy_table_gives_every_default():
    def written(field):
        if field.metadata["unit"] != "bytes" or field.default is None:
            return str(field.default)
        mebibytes = field.default // 2**20
        return f"{mebibytes} MiB" if mebibytes % 1024 else f"{mebibytes // 1024} GiB"

    fields = dataclasses.fields(remoor.Policy)
    assert [row[:2] for row in table("Policy")] == [[f"`{f.name}`", written(f)] for f in fields]


def test_the_error_table_is_the_one_in_the_code():
    rows = [[*row[:3], row[3].lower()] for row in table("Codes")]
    assert rows == [
        [f"`{code}`", str(http or ""), "yes" if retryable else "no", meaning.lower()]
        for code, (http, retryable, meaning) in CODES.items()
    ]
