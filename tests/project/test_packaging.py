"""The wheel, built from the sdist, holds the source and works outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = ("remoor", "actors", "protocol", "supervisor")

USER_SCRIPT = """
import remoor, remoor.blocking

def double(turn):
    return remoor.__file__, turn.input * 2

with remoor.blocking.Supervisor(double, workers=1) as supervisor, supervisor.connect() as client:
    print(*client.open().submit(21).result())
"""


def sources():
    for folder in FOLDERS:
        for parent, _, names in os.walk(ROOT / folder):
            if "__pycache__" not in parent:
                yield from (Path(parent, name).relative_to(ROOT) for name in names)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist"]
    done = subprocess.run(build, cwd=copy, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return next(copy.glob("dist/*.whl"))


def test_the_wheel_has_every_source_file_and_no_other(wheel):
    expected = {str(path if path.parts[0] == "remoor" else "remoor" / path) for path in sources()}
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == expected
    assert "remoor/py.typed" in packed


def test_the_wheel_runs_an_agent_in_a_worker_without_the_checkout(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    path = os.pathsep.join([str(tmp_path / "site"), *site.getsitepackages()])
    done = subprocess.run(
        [sys.executable, "-S", "-"],
        input=USER_SCRIPT,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.stdout == f"{tmp_path}/site/remoor/__init__.py 42\n", done.stderr
