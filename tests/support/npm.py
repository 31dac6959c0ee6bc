"""Installing the npm packages that a test needs, once for each checkout."""

import fcntl
import os
import subprocess

from tests.support.browsers import require

NO_TELEMETRY = {"COPILOTKIT_TELEMETRY_DISABLED": "true", "DO_NOT_TRACK": "1"}


def npm_install(folder):
    """Install what `package.json` in this folder pins, unless that has been done."""
    manifest, installed = folder / "package.json", folder / "node_modules" / ".installed"
    with manifest.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Other test processes may want the same.
        wanted = file.read()
        if not installed.exists() or installed.read_text() != wanted:
            options = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
            command = [require("npm"), "install", *options]
            subprocess.run(command, cwd=folder, env=os.environ | NO_TELEMETRY, check=True)
            installed.write_text(wanted)
