"""Options and fixtures for every test."""

import itertools
import os
import re
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support.checks")

from tests.support.agents import Gate, Journal  # noqa: E402

collect_ignore = ["compatibility"]
"""Those tests install the released commit. `python -m tests.compatibility` runs them."""

LONG = re.compile(
    r"""
      tests/(cluster|bench|chaos|deployment)/
    | tests/cli/test_(serve|commands|reload)
    | tests/acp/test_commands
    | tests/web/(chromium/|test_large)
    | tests/contract/.*a_thousand_times\[0-ipc
    | tests/simulation/.*in_another_process
    | tests/durable/test_surfaces
    | tests/(mutants|planted)/.*(a_slice_is_caught|the_command_tells)
    | tests/(durability|durable|schedules)/.*\[.*postgres
    """,
    re.VERBOSE,
)
"""These tests start many processes, a browser or a database, or repeat a race many times."""


def pytest_itemcollected(item):
    if LONG.match(item.nodeid):
        item.add_marker(pytest.mark.long)


def pytest_addoption(parser):
    parser.addoption(
        "--full-matrix",
        action="store_true",
        help="run each contract test with every worker mode, transport and store",
    )


def pytest_configure(config):
    # The tests start about a thousand interpreters, and each would compile the source again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # A shell's background job ignores Ctrl-C, and so would every process that the tests start.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "only(**axes): narrow a contract test's matrix")
    config.addinivalue_line("markers", "serving(agent, **policy): a contract test's supervisor")


@pytest.fixture
def socket_folder():
    """A private folder with a short path: a socket's path is limited to 107 bytes."""
    with tempfile.TemporaryDirectory(prefix="remoor-", dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def new_gate(socket_folder):
    numbers = itertools.count()
    return lambda: Gate(socket_folder / f"gate-{next(numbers)}")


@pytest.fixture
def gate(new_gate):
    return new_gate()


@pytest.fixture
def journal(socket_folder):
    return Journal(socket_folder / "journal")
