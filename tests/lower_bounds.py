"""Runs the core tests with the oldest version of each library that pyproject.toml allows.

    python -m tests.lower_bounds -n 4

The arguments are pytest's. Each run installs those versions in an environment in `build/`.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
ENVIRONMENT = ROOT / "build/lower-bounds"
EXTRAS = ("web", "acp", "otel", "postgres", "reload")
TEST_TOOLS = ("pytest", "pytest-asyncio", "pytest-timeout", "pytest-xdist", "httpx", "hypothesis")
TESTS = (
    "tests/acp/test_host.py",
    "tests/acp/test_server.py",
    "tests/cli/test_commands.py",
    "tests/cli/test_config.py",
    "tests/cli/test_reload.py",
    "tests/cli/test_serve.py",
    "tests/client",
    "tests/cluster/test_forwarding.py",
    "tests/contract/test_sessions.py",
    "tests/contract/test_turns.py",
    "tests/contract/test_values.py",
    "tests/deployment/test_http_handoff.py",
    "tests/durable/test_steps.py",
    "tests/schedules/test_timing.py",
    "tests/supervisor/test_memory.py",
    "tests/tracing",
    "tests/transport",
    "tests/values/test_state_encoding.py",
    "tests/web/test_listener.py",
    "tests/web/test_rest.py",
    "tests/web/test_stream.py",
    "tests/worker/test_logging.py",
    "tests/worker/test_loop.py",
)
"""Together these use every one of the libraries."""


def oldest_versions():
    """Yield "name==version" for each requirement that has a lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for text in [*project["dependencies"], *(text for name in EXTRAS for text in extras[name])]:
        requirement = Requirement(text)
        for bound in requirement.specifier:
            if bound.operator == ">=":
                yield f"{requirement.name}=={bound.version}"


def main(arguments):
    python = ENVIRONMENT / "bin/python"
    wanted = ["-e", f".[{','.join(EXTRAS)}]", *oldest_versions(), *TEST_TOOLS]
    subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *wanted], cwd=ROOT, check=True)
    return subprocess.call([python, "-m", "pytest", "-m", "", *TESTS, *arguments], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
