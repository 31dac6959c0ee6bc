"""The released commit, taken from git's history and installed in an environment of its own."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

COMMIT = "d2cab069c539a13952411c6b1155f79e20182d71"
ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "build" / f"release-{COMMIT[:7]}"


def export(target, *paths):
    """Write the released files under `paths`, or all of them, into the folder `target`."""
    git = ["git", "-C", ROOT]
    if subprocess.run([*git, "cat-file", "-e", COMMIT], capture_output=True).returncode:
        raise SystemExit(
            f"The released commit {COMMIT[:7]} is not in the git history of {ROOT}, so there is"
            " nothing to compare with. In a shallow clone, run `git fetch --unshallow`."
        )
    archive = subprocess.check_output([*git, "archive", COMMIT, *paths])
    Path(target).mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", target], input=archive, check=True)


@functools.cache
def python():
    """The path of an interpreter that has the release. The first call installs it in `build/`."""
    interpreter, finished = FOLDER / "venv/bin/python", FOLDER / "installed"
    if not finished.exists():
        shutil.rmtree(FOLDER, ignore_errors=True)
        export(FOLDER / "source")
        subprocess.run([sys.executable, "-m", "venv", FOLDER / "venv"], check=True)
        wanted = f"{FOLDER / 'source'}[web,postgres]"
        subprocess.run([interpreter, "-m", "pip", "install", "-q", wanted], check=True)
        finished.touch()
    return str(interpreter)
