"""Runs tests in a copy of the source, and says which of them passed."""

import os
from typing import NamedTuple

import pytest

OPTIONS = ("-x", "-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp=scratch")
PLUGINS = ("pytest_asyncio.plugin", "pytest_timeout")


class Outcome(NamedTuple):
    passed: list[str]
    failed: list[str]
    """Only tests that ran and failed. A mutant that cannot be imported has proved nothing."""
    clean: bool
    output: str


def run_tests(copy, tests):
    for name in PLUGINS:  # Import them here, so that each fork need not.
        __import__(name)
    return Outcome(*copy.run(_pytest, tests), copy.output)


def _pytest(tests):
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ.pop("PYTEST_ADDOPTS", None)
    seen = _Reports()
    status = pytest.main([*OPTIONS, *(f"-p{name}" for name in PLUGINS), *tests], [seen])
    return seen.passed, seen.failed, status == pytest.ExitCode.OK


class _Reports:
    def __init__(self):
        self.passed, self.failed = [], []

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and not report.skipped:
            (self.passed if report.passed else self.failed).append(report.nodeid)
