import pytest

from tests.cli.running import User


@pytest.fixture
def user(socket_folder):
    with User(socket_folder) as user:
        yield user


@pytest.fixture(scope="module")
def shell():
    """A user with a plain `remoor serve` running, for the tests of a module to share."""
    yield from User.serving("--workers", "1")


@pytest.fixture(scope="module")
def talker():
    """The same, serving `talker` from `agents.py`."""
    yield from User.serving("tests.cli.agents:talker", "--workers", "0", "--store", "none")
